// The sign-in form. It shows the agent the key once, and gets a session cookie that no script can read.

const KEY = /^[!-~]+$/;
const WRONG_KEY = "That is not this agent's key.";

byId("sign-in").addEventListener("submit", async (event) => {
  event.preventDefault();
  const key = byId("key").value.trim();
  try {
    if (!KEY.test(key)) throw new Error(WRONG_KEY);
    await ask("session", { method: "POST", headers: { Authorization: `Bearer ${key}` } });
    location.reload();
  } catch (error) {
    draw(byId("refusal"), error.status === 401 ? WRONG_KEY : sentence(error.message));
    byId("key").select();
  }
});
