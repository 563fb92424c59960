"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// The three planes of a map show one point, which a click, the wheel or a slider moves.
function linkPlanes(map) {
  const planes = all(".plane", map).map(element => ({
    axis: element.dataset.axis,
    mm: JSON.parse(element.dataset.mm),
    edges: JSON.parse(element.dataset.edges),
    slice: element.querySelector(".slice"),
    slider: element.querySelector("input"),
    output: element.querySelector("output"),
  }));
  const planeOf = axis => planes.find(plane => plane.axis === axis);
  const position = plane => plane.mm[plane.slider.value];

  function draw() {
    for (const plane of planes) {
      plane.slice.style.setProperty("--slice", `${100 * plane.slider.value / plane.slider.max}%`);
      plane.output.value = String(position(plane)).replace("-", "−");
      plane.edges.forEach(([axis, start, end], at) => {
        const share = (position(planeOf(axis)) - start) / (end - start);
        plane.slice.style.setProperty(at ? "--down" : "--across", `${100 * share}%`);
      });
    }
  }

  function pointAt(plane, event) {
    const box = plane.slice.getBoundingClientRect();
    const shares = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
    plane.edges.forEach(([axis, start, end], at) => {
      const other = planeOf(axis), wanted = start + shares[at] * (end - start);
      const distances = other.mm.map(mm => Math.abs(mm - wanted));
      other.slider.value = distances.indexOf(Math.min(...distances));
    });
    draw();
  }

  for (const plane of planes) {
    let turned = 0;  // a touchpad sends many small steps
    plane.slider.addEventListener("input", draw);
    plane.slice.addEventListener("click", event => pointAt(plane, event));
    plane.slice.addEventListener("pointermove", event => {
      if (event.buttons === 1 && event.pointerType === "mouse") pointAt(plane, event);
    });
    plane.slice.addEventListener("wheel", event => {
      const next = plane.slider.valueAsNumber - Math.sign(event.deltaY);
      if (event.ctrlKey || !event.deltaY || !(next in plane.mm)) return;  // the page scrolls on
      event.preventDefault();
      turned += event.deltaMode ? Infinity : Math.abs(event.deltaY);
      if (turned < 30) return;
      [turned, plane.slider.value] = [0, next];
      draw();
    }, { passive: false });
  }
  draw();
}

// A click on a heading sorts upwards, a second downwards, and a third restores the order.
function makeSortable(table) {
  const rows = all("tbody tr", table), headings = all("thead th", table);
  if (rows.length < 3 || rows.some(row => row.cells.length !== headings.length)) return;
  const words = new Intl.Collator("en", { numeric: true });

  function sorted(column, sign) {
    const keyed = rows.map(row => {
      const text = row.cells[column].textContent.trim();
      const number = parseFloat(text.replace("−", "-").replace(/^< /, "").replaceAll(",", ""));
      return { row, text, number, kind: !text || text === "n/a" ? 2 : Number(isNaN(number)) };
    });
    const compare = (a, b) => a.number - b.number || words.compare(a.text, b.text);
    return keyed.sort((a, b) => a.kind - b.kind || sign * compare(a, b)).map(({ row }) => row);
  }

  headings.forEach((heading, column) => {
    if (!heading.textContent.trim()) return;
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => {
      const order = { null: "ascending", ascending: "descending" }[heading.getAttribute("aria-sort")];
      for (const other of headings) other.removeAttribute("aria-sort");
      if (order) heading.setAttribute("aria-sort", order);
      table.tBodies[0].append(...(order ? sorted(column, order === "ascending" ? 1 : -1) : rows));
    });
  });
}

// Shows only the items that hold every word typed.
function makeSearchable(search) {
  const items = all(search.dataset.items), input = search.querySelector("input");
  const texts = items.map(item => item.textContent.toLowerCase());
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/);
    items.forEach((item, at) => { item.hidden = !words.every(word => texts[at].includes(word)); });
    const shown = items.filter(item => !item.hidden).length;
    search.querySelector("output").value = input.value ? `${shown} of ${items.length}` : "";
  });
}

function enlarge(figure) {
  const dialog = document.querySelector("dialog");
  const parts = all("img, figcaption", figure).map(part => part.cloneNode(true));
  dialog.querySelector("figure").replaceChildren(...parts);
  dialog.querySelector("img").removeAttribute("tabindex");
  dialog.showModal();
}

all(".planes").forEach(linkPlanes);
all("table").forEach(makeSortable);
all(".search").forEach(makeSearchable);
for (const picture of all("figure > img")) {
  picture.tabIndex = 0;
  picture.addEventListener("click", () => enlarge(picture.parentElement));
  picture.addEventListener("keydown", event => {
    if (event.key !== "Enter") return;
    event.preventDefault();  // or the same press would close it again
    picture.click();
  });
}
document.querySelector("dialog").addEventListener("click", event => event.currentTarget.close());
