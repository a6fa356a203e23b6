// Buttons, dialogs and forms.

import { drawGraph } from "./graph.js";
import { keepCurrent, parse, refresh, toast } from "./live.js";

const TOAST_MS = 4000;
const YEAR_S = 365 * 24 * 3600;

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  document.cookie = `flowkeel_theme=${dataset.theme}; path=/console; max-age=${YEAR_S}; samesite=lax`;
}

// The graph keeps its zoom, and the keyboard its place.
async function goInPlace(link) {
  const leaving = link.matches("[data-dismisses]") && document.querySelector(".node[aria-current]");
  history.pushState(null, "", link.href);
  await refresh();
  if (leaving) leaving.focus();
  else if (link.matches(".node")) document.getElementById("panel")?.scrollIntoView({ block: "nearest" });
}

// A refusal appears in the form, which keeps what was typed.
async function send(form) {
  const slot = form.querySelector(".refused");
  const body = new URLSearchParams(new FormData(form));
  const response = await fetch(form.getAttribute("action"), { method: "POST", body }).catch(() => null);
  if (response?.redirected) return location.assign(response.url);
  if (response?.ok) {
    form.closest("dialog")?.close();
    form.reset();
    slot?.replaceChildren();
    toast(form.dataset.done, TOAST_MS);
    return refresh();
  }
  const refusal = response && parse(await response.text()).getElementById("refusal");
  const why = refusal ?? "No answer came, so this may or may not have been done.";
  if (slot) slot.replaceChildren(why);
  else toast(why.textContent ?? why, TOAST_MS);
}

document.addEventListener("click", (event) => {
  const hit = (selector) => event.target.closest(selector);
  hit("[data-asks]")?.nextElementSibling.showModal();
  hit("[data-closes]")?.closest("dialog").close();
  if (hit("[data-switch-theme]")) switchTheme();
  if (hit("a[data-in-place]") && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    goInPlace(hit("a"));
  }
});

document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && !document.querySelector("dialog[open]")) document.querySelector("[data-dismisses]")?.click();
});

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  await send(form).finally(() => (form.ariaBusy = null));
});

addEventListener("popstate", () => refresh());

drawGraph();
keepCurrent();
