"use strict";
const PRINTED_WIDTH = 688, PRINTED_HEIGHT = 680, LABEL_HEIGHT = 13;

const shared = (a, b) => Math.max(0, Math.min(a.x + a.w, b.x + b.w) - Math.max(a.x, b.x)) *
  Math.max(0, Math.min(a.y + a.h, b.y + b.h) - Math.max(a.y, b.y));

// Numbers keep their size at any zoom, so each takes the corner of its outline where it hides least.
// Where there is no room, those of regions that do not differ wait for a closer zoom.
function placeLabels(stage, width) {
  const height = width / stage.style.getPropertyValue("--aspect"), placed = [], page = {x: -2, y: -2, w: width + 4, h: height + 4};
  const marks = [...stage.querySelectorAll(".mark")].map((mark) => {
    const [x, y, w, h] = ["left", "top", "width", "height"].map((name, at) => parseFloat(mark.style[name]) / 100 * (at % 2 ? height : width));
    return {x, y, w, h, label: mark.firstElementChild, isMinor: mark.matches(".minor"), isZone: mark.matches(".zone")};
  });
  const isCrowded = marks.length > 40;
  for (const mark of marks.toSorted((a, b) => a.isMinor - b.isMinor)) {
    const w = 6 + 7.5 * mark.label.textContent.length, h = LABEL_HEIGHT, reach = {x: mark.x - w, y: mark.y - h, w: mark.w + 2 * w, h: mark.h + 2 * h};
    const writing = marks.filter((each) => !each.isZone && shared(each, reach)), labels = placed.filter((each) => shared(each, reach));
    const [best] = ["", "below", "right", "below right"].map((corner) => {
      const inward = mark.isZone * h, y = corner.includes("below") ? mark.y + mark.h - inward : mark.y - h + inward;
      const spot = {x: corner.includes("right") ? mark.x + mark.w - w : mark.x, y, w, h};
      const covered = (boxes) => boxes.reduce((sum, each) => sum + shared(each, spot), 0) / (w * h);
      return {...spot, corner, hides: covered(writing), clashes: covered(labels) + 1 - covered([page])};
    }).sort((a, b) => (a.hides + 9 * a.clashes - b.hides - 9 * b.clashes).toFixed(1));
    mark.label.className = best.corner;
    mark.label.hidden = mark.isMinor ? best.clashes > 0.02 || best.hides > 0.35 || mark.h < (isCrowded ? 3 : 0.8) * h : best.clashes > 0.3 && isCrowded;
    if (!mark.label.hidden) placed.push(best);
  }
}

for (const viewer of document.querySelectorAll(".viewer")) {
  const viewport = viewer.querySelector(".viewport"), stage = viewer.querySelector(".stage");
  const pixels = Number(viewer.dataset.width), readout = viewer.querySelector("output");
  const showScale = () => {
    const scale = stage.offsetWidth / pixels;
    readout.value = `${Math.round(100 * scale)}%`;
    viewer.classList.toggle("blocky", scale >= 2);
    if (!matchMedia("print").matches) placeLabels(stage, stage.offsetWidth);
  };

  // The point under the pointer, or else in the middle, stays where it is.
  function zoomTo(scale, pointer) {
    const frame = viewport.getBoundingClientRect(), before = stage.getBoundingClientRect();
    const x = pointer?.clientX ?? frame.x + frame.width / 2, y = pointer?.clientY ?? frame.y + frame.height / 2;
    stage.style.width = "";
    const fitted = stage.offsetWidth, width = Math.min(scale, 16) * pixels;
    viewer.classList.toggle("zoomed", width > fitted + 1);
    if (width > fitted + 1) stage.style.width = `${width}px`;
    const after = stage.getBoundingClientRect();
    viewport.scrollBy(after.x + (x - before.x) / before.width * after.width - x,
                      after.y + (y - before.y) / before.height * after.height - y);
  }
  const doubled = () => 2 ** Math.floor(Math.log2(stage.offsetWidth / pixels) + 1.3);
  const halved = () => 2 ** Math.ceil(Math.log2(stage.offsetWidth / pixels) - 1.3);
  const scales = {in: doubled, out: halved, fit: () => 0, actual: () => 1};
  for (const button of viewer.querySelectorAll("[data-zoom]")) button.onclick = () => zoomTo(scales[button.dataset.zoom]());
  for (const box of viewer.querySelectorAll("[data-shows]")) {
    (box.onchange = () => viewer.classList.toggle(box.dataset.shows, box.checked))();
  }

  let dragged = 0;
  stage.onpointerdown = () => { dragged = 0; };
  stage.onpointermove = (event) => {
    if (event.pointerType !== "mouse" || !(event.buttons & 1)) return;
    dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
    viewport.scrollBy(-event.movementX, -event.movementY);
  };
  stage.onclick = (event) => {
    if (event.target.closest("a")) document.querySelector(event.target.hash).closest("details")?.setAttribute("open", "");
    else if (dragged < 5) zoomTo(viewer.classList.contains("zoomed") ? doubled() : Math.max(1, doubled()), event);
  };
  new ResizeObserver(showScale).observe(stage);
  addEventListener("beforeprint", () => placeLabels(stage, Math.min(PRINTED_WIDTH, PRINTED_HEIGHT * stage.style.getPropertyValue("--aspect"))));
  addEventListener("afterprint", showScale);
}

function toggle(layer) {
  const viewers = [...document.querySelectorAll(".viewer")];
  viewers.find((each) => each.getBoundingClientRect().bottom > 0)?.querySelector(`[data-shows=${layer}]`)?.click();
}
const LAYER_KEYS = {e: "enhanced", o: "outlined", i: "painted"}, framed = parent !== window;

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const pans = event.key.startsWith("Arrow") && event.target.closest(".viewport");
  if (LAYER_KEYS[event.key]) toggle(LAYER_KEYS[event.key]);
  else if (framed && !pans && /^([a-z]|Escape|ArrowLeft|ArrowRight)$/.test(event.key)) parent.postMessage({key: event.key}, "*");
});

// The queue shows this report in a frame. Files are origins of their own, so the two can only exchange messages.
if (framed) {
  addEventListener("message", ({source, data}) => {
    if (source !== parent) return;
    if (data.scroll) scrollBy(0, data.scroll * innerHeight);
    if (data.print) print();
    if (LAYER_KEYS[data.key]) toggle(LAYER_KEYS[data.key]);
  });
  parent.postMessage({pages: document.querySelector("[name=inkml-pages]").content.split(" ")}, "*");
} else if (/\/reports\/\w\w\/[^/]+$/.test(location.pathname)) {
  const link = document.getElementById("queue"), key = document.currentScript.dataset.document;
  link.hidden = false;
  link.hash = `open=${key}.${/^#page-(\d+)/.exec(location.hash)?.[1] ?? 1}`;
}
