// The keyboard.

/** From a line, or from anything that is open under it. */
function move(step) {
  const lines = [...document.querySelectorAll(".row, .more")];
  const at = lines.indexOf(lineOf(focusedKey()) ?? document.activeElement);
  const next = at < 0 ? lines.find(isOnScreen) ?? lines[0] : lines[at + step];
  next?.focus();
}

function keysFor(target) {
  const [down, up] = [() => move(1), () => move(-1)];
  if (target === byId("search")) return { ArrowDown: down, Enter: down };
  if (target.matches("input, select")) return {};
  return {
    "j": down,
    "k": up,
    "/": () => byId("search").select(),
    "g": () => regroup(view.grouping === "host" ? "server" : "host"),
    "n": () => view.arrived.size && showArrived(),
    // Elsewhere the arrows scroll, as on any page.
    ...(target.matches(".row, .more") && { ArrowDown: down, ArrowUp: up }),
  };
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !view.entries.size) return;
  const keys = keysFor(event.target);
  if (!Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
});
