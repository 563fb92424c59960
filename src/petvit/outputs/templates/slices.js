for (const plane of document.querySelectorAll(".plane")) {
  const slider = plane.querySelector("input"), mm = JSON.parse(plane.dataset.mm);
  slider.addEventListener("input", () => {
    plane.querySelector("img").style.objectPosition = `0 ${100 * slider.value / (mm.length - 1)}%`;
    plane.querySelector("output").value = mm[slider.value];
  });
}
