// Draws the figures that the server put in the page, and keeps a search page up to date.
"use strict";

const POLL_MS = 1000;
const plotlyUrl = document.currentScript.dataset.plotly;
let plotlyLoaded;

// Plotly is large, so only pages with a figure load it.
function loadPlotly() {
  plotlyLoaded ??= new Promise((resolve) => {
    document.head.append(Object.assign(document.createElement("script"), { src: plotlyUrl, onload: resolve }));
  });
  return plotlyLoaded;
}

function themed(variable) {
  return getComputedStyle(document.documentElement).getPropertyValue(variable).trim();
}

async function draw(element) {
  await loadPlotly();
  const { data, layout } = JSON.parse(element.dataset.figure, (key, value) => (key === "color" ? themed(value) : value));
  const axis = { gridcolor: themed("--rule"), zeroline: false, ticklabelstandoff: 6, automargin: true };
  const look = {
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
    font: { family: themed("--sans"), size: 12, color: themed("--muted") },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
    margin: { l: 64, r: 24, t: 36, b: 64 },
    hoverlabel: { namelength: -1 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    uirevision: "kept", // a zoom survives new trials
  };
  await Plotly.react(element, data, look, { displayModeBar: false, responsive: true });
  element.removeAllListeners("plotly_click");
  element.on("plotly_click", ({ points: [point] }) => {
    if (point.customdata) location.href = element.dataset.link + point.customdata;
  });
}

function drawAll() {
  document.querySelectorAll(".plot").forEach(draw);
}

async function refresh(main) {
  const response = await fetch(main.dataset.stateUrl);
  if (!response.ok || (await response.json()).state === main.dataset.state) return;
  const page = await fetch(location.href);
  if (!page.ok) return;
  const fresh = new DOMParser().parseFromString(await page.text(), "text/html").querySelector("main");
  const [drawn, blank] = [main.querySelector(".plot"), fresh.querySelector(".plot")];
  if (drawn && blank) {
    drawn.dataset.figure = blank.dataset.figure;
    blank.replaceWith(drawn);
  }
  main.replaceChildren(...fresh.childNodes);
  main.dataset.state = fresh.dataset.state;
  drawAll();
}

async function follow(main) {
  // A server that is restarting is asked again at the next tick.
  if (!document.hidden) await refresh(main).catch(() => {});
  setTimeout(follow, POLL_MS, main);
}

drawAll();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
document.querySelectorAll("select").forEach((select) => select.addEventListener("change", () => select.form.submit()));
document.querySelectorAll("main[data-state-url]").forEach((main) => setTimeout(follow, POLL_MS, main));
