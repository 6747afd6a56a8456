// The reader's place: where the page scrolls to, and what has the focus, when the address changes.
// The browser cannot restore it, because a view arrives some time after its address.

const main = document.querySelector("main");
let shownEntry = null; // The id of the entry in the browser's history whose view is on the page.
let followed = null; // The link that was last followed, if it asks for a section to be shown.

// Marks a link that changes only part of a view, so that following it scrolls a section into sight. That is the section
// `sectionId`, or by default the link's own section.
export function revealing(link, sectionId = "") {
  link.dataset.reveals = sectionId;
  return link;
}

function entryId() {
  if (!history.state?.id) history.replaceState({ id: `${Date.now()}-${Math.random()}` }, "");
  return history.state.id;
}

// A name for a focusable element, which stays the same when the view is drawn again.
const nameOf = (control) => `${control.closest("section")?.id} ${control.getAttribute("href") ?? control.id}`;
const controlsNamed = (name) => [...main.querySelectorAll("a, canvas")].filter((each) => nameOf(each) === name);

export function leavePlace() {
  if (shownEntry === null) return;
  const [focused, place] = [document.activeElement, { scroll: scrollY }];
  const { top, bottom } = focused.getBoundingClientRect();
  if (focused.matches("main a, main canvas") && bottom > 0 && top < innerHeight) {
    place.focus = { name: nameOf(focused), index: controlsNamed(nameOf(focused)).indexOf(focused), top };
  }
  sessionStorage.setItem(`place ${shownEntry}`, JSON.stringify(place));
  shownEntry = null;
}

// Call it whenever a view has been put on the page. It acts only the first time after the address changed.
export function takePlace(isAnotherView) {
  if (shownEntry !== null) return;
  shownEntry = entryId();
  const saved = JSON.parse(sessionStorage.getItem(`place ${shownEntry}`));
  if (isAnotherView) main.focus({ preventScroll: true });
  if (saved) restore(saved);
  else if (isAnotherView) scrollTo(0, 0);
  else if (followed) reveal(followed);
  followed = null;
}

// The list may have changed meanwhile, so this scrolls to the link that had the focus. The saved scroll position is
// used only if that link is gone.
function restore({ scroll, focus }) {
  const control = focus && controlsNamed(focus.name)[focus.index];
  if (!control) return scrollTo(0, scroll);
  control.focus({ preventScroll: true });
  scrollBy(0, control.getBoundingClientRect().top - focus.top);
}

// The focus goes to the same step of the upper pager, so that Enter turns one page after another.
function reveal({ sectionId, key }) {
  const section = document.getElementById(sectionId);
  if (!section) return;
  const step = [...section.querySelectorAll(".pager a")].find((each) => each.dataset.key === key);
  (step ?? section).focus({ preventScroll: true });
  const { top } = section.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) section.scrollIntoView();
}

history.scrollRestoration = "manual";
addEventListener("pagehide", leavePlace);
main.addEventListener("click", ({ target }) => {
  const link = target.closest("a[data-reveals]");
  followed = link && { sectionId: link.dataset.reveals || link.closest("section").id, key: link.dataset.key };
});
