// Streamlit ignores a click on the menu's entry of the page that is open. It should lead back to the page's start,
// as from one run to the list of runs.
if (!window.inferwatchMenu) {
  window.inferwatchMenu = (event) => {
    const entry = event.target.closest("a[aria-current=page][data-testid*=Nav]");
    if (entry && location.search && !event.ctrlKey && !event.metaKey) location.assign(entry.href);
  };
  document.addEventListener("click", window.inferwatchMenu, true);
}
