"use strict";
for (const viewer of document.querySelectorAll(".viewer")) {
  const viewport = viewer.querySelector(".viewport"), stage = viewer.querySelector(".stage");
  const pixels = Number(viewer.dataset.width), readout = viewer.querySelector("output");
  const showScale = () => {
    const scale = stage.offsetWidth / pixels;
    readout.value = `${Math.round(100 * scale)}%`;
    viewer.classList.toggle("blocky", scale >= 2);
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
