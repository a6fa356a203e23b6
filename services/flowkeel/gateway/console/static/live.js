// Keeps a page current by fetching it again and changing only what differs. Values are never parsed here.

import { drawGraph } from "./graph.js";

const IDLE_TO_BUSY = 4; // a page that is slow to render is asked for less often
const WHOLE_EVERY_MS = 30_000; // for what changes without an event of the run's own
const OUT_OF_DATE = "This page cannot be updated just now. Trying again…";
const OURS = new Set(["style", "d", "transform"]); // attributes that graph.js sets

let latest = 0;
let underWay = 0;
let wholeAt = performance.now();
let toastTimer;

const page = () => document.getElementById("page");
const isAsking = () => document.querySelector("dialog[open]") !== null;

export const parse = (html) => new DOMParser().parseFromString(html, "text/html");

export function toast(text, forMs) {
  const element = document.getElementById("toast");
  if (element.textContent !== text) element.textContent = text;
  clearTimeout(toastTimer);
  if (forMs) toastTimer = setTimeout(() => element.replaceChildren(), forMs);
}

export async function refresh({ onlyIfNew = false } = {}) {
  const mine = ++latest;
  const { seen } = page().dataset;
  underWay++;
  try {
    const response = await fetch(location.href, { headers: onlyIfNew && seen ? { "flowkeel-seen": seen } : {} });
    if (response.redirected) return location.assign(response.url);
    if (response.status >= 500) return toast(OUT_OF_DATE);
    if (document.getElementById("toast").textContent === OUT_OF_DATE) toast("");
    if (response.status === 204) return;
    const fresh = parse(await response.text());
    if (!response.ok || page().querySelector(".alone")) return location.reload();
    if (mine === latest && !isAsking()) show(fresh);
  } catch (error) {
    if (!(error instanceof TypeError)) throw error; // which is how fetch reports no answer
    toast(OUT_OF_DATE);
  } finally {
    underWay--;
  }
}

function show(fresh) {
  wholeAt = performance.now();
  document.title = fresh.title;
  Idiomorph.morph(page(), fresh.getElementById("page"), {
    callbacks: {
      beforeNodeMorphed: (node) => !node.hasAttribute?.("data-kept"),
      beforeAttributeUpdated: (name) => !OURS.has(name),
    },
  });
  drawGraph();
}

export async function keepCurrent() {
  const everyMs = Number(page().dataset.refreshMs);
  let tookMs = 0;
  while (everyMs) {
    await new Promise((wake) => setTimeout(wake, Math.max(everyMs, IDLE_TO_BUSY * tookMs)));
    const start = performance.now();
    if (!document.hidden && !isAsking() && !underWay) {
      await refresh({ onlyIfNew: start - wholeAt < WHOLE_EVERY_MS });
    }
    tookMs = Math.min(performance.now() - start, 3000);
  }
}
