// Applies a choice from a list at once, and keeps a search page up to date.
"use strict";

const POLL_MS = 1000;

async function refresh(main) {
  const response = await fetch(main.dataset.stateUrl);
  if (!response.ok || (await response.json()).state === main.dataset.state) return;
  const page = await fetch(location.href);
  if (!page.ok) return;
  const fresh = new DOMParser().parseFromString(await page.text(), "text/html").querySelector("main");
  if (main.querySelector("details[open]")) fresh.querySelector("details")?.toggleAttribute("open");
  main.replaceChildren(...fresh.childNodes);
  main.dataset.state = fresh.dataset.state;
}

async function follow(main) {
  // A server that is restarting is asked again at the next tick.
  if (!document.hidden) await refresh(main).catch(() => {});
  setTimeout(follow, POLL_MS, main);
}

document.querySelectorAll("select").forEach((select) => select.addEventListener("change", () => select.form.submit()));
document.querySelectorAll("main[data-state-url]").forEach((main) => setTimeout(follow, POLL_MS, main));
