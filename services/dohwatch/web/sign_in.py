"""The form that a browser without a session gets, and the routes that sign it in and out."""

import time

from fastapi import APIRouter, Request, Response

from dohwatch.runtime.security.guard import SESSION_PATH, SESSIONS
from dohwatch.runtime.security.sessions import SESSION_S
from dohwatch.web.document import sign_in_page
from dohwatch.web.findings import PRIVATE, json_response


def sign_in_form() -> Response:
    page = sign_in_page()
    headers = {
        "Content-Security-Policy": f"{page.policy}; frame-ancestors 'none'",
        "WWW-Authenticate": "Bearer",
    }
    return Response(page.html, 401, PRIVATE | headers, "text/html")


def session_router() -> APIRouter:
    """The guard has checked the key or the cookie by now. A user who needs neither gets no session."""
    router = APIRouter(include_in_schema=False)

    @router.get(SESSION_PATH)
    async def session(request: Request) -> Response:
        sessions = request.scope.get(SESSIONS)
        return json_response({"signed_in": sessions is not None and sessions.cookie in request.cookies})

    @router.post(SESSION_PATH)
    async def sign_in(request: Request) -> Response:
        answer = Response(status_code=204, headers=PRIVATE)
        if sessions := request.scope.get(SESSIONS):
            token = sessions.begin(time.time())
            answer.set_cookie(
                sessions.cookie, token, SESSION_S, secure=sessions.over_tls, httponly=True, samesite="strict"
            )
        return answer

    @router.delete(SESSION_PATH)
    async def sign_out(request: Request) -> Response:
        answer = Response(status_code=204, headers=PRIVATE)
        if sessions := request.scope.get(SESSIONS):
            sessions.end(request.cookies.get(sessions.cookie, ""))
            answer.delete_cookie(sessions.cookie, secure=sessions.over_tls, httponly=True, samesite="strict")
        return answer

    return router
