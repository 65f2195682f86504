// @ts-check
// Every view works without this script. It keeps live parts fresh, and gives a review its keys.

const REFRESH_MS = 1500;

/** Replaces the part that the daemon has marked as live, for as long as it does. @returns {Promise<void>} */
async function refresh() {
  const shown = document.querySelector("[data-live]");
  if (!shown) return;
  const isInUse = () => shown.contains(document.activeElement) || getSelection()?.isCollapsed === false;
  try {
    if (!document.hidden && !isInUse()) {
      const text = await (await fetch(location.href)).text();
      const fresh = new DOMParser().parseFromString(text, "text/html").getElementById(shown.id);
      if (!fresh) return location.reload();
      const follows = scrollY > 0 && scrollY + innerHeight >= document.body.scrollHeight - 8;
      if (!isInUse()) shown.replaceWith(fresh);
      if (follows) scrollTo(0, document.body.scrollHeight);
    }
  } catch {
    shown.classList.add("lost");
  }
  setTimeout(refresh, REFRESH_MS);
}

/** `j` and `k` go to the next and the previous file, and `/` to the search. @param {KeyboardEvent} event @returns {void} */
function onKey(event) {
  const isTyping = event.target instanceof Element && event.target.closest("input, select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const files = [...document.querySelectorAll(".change > summary")];
  const here = files.findIndex((file) => file.parentElement?.contains(document.activeElement));
  const next = { j: files[here + 1], k: files[here - 1], "/": document.querySelector("[type=search]") }[event.key];
  if (next instanceof HTMLElement) {
    event.preventDefault();
    next.focus({ preventScroll: true });
    next.parentElement?.scrollIntoView();
  }
}

setTimeout(refresh, REFRESH_MS);
addEventListener("keydown", onKey);
