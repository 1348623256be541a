"""A FastAPI route that does nothing: the ceiling for any service written the usual way."""

from fastapi import FastAPI

app = FastAPI()


@app.post("/classify")
async def classify() -> dict[str, str]:
    return {}
