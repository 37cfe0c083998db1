// Streamlit ignores a click on the menu's entry of the page that is open. It should lead back to the page's start,
// as from one run to the list of runs.
if (!window.inferwatchMenu) {
  window.inferwatchMenu = (event) => {
    const entry = event.target.closest("a[aria-current=page][data-testid*=Nav]");
    if (entry && location.search && !event.ctrlKey && !event.metaKey) location.assign(entry.href);
  };
  document.addEventListener("click", window.inferwatchMenu, true);
}

// A plain link to another page would load Streamlit's whole application again. Streamlit follows the browser's history
// without that, so the link becomes a step in the history.
if (!window.inferwatchLinks) {
  window.inferwatchLinks = (event) => {
    const link = event.target.closest("[data-testid=stHtml] a[href]:not([href^='/'])"); // not Sign out
    if (link?.origin !== location.origin || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    history.pushState({}, "", link.href);
    dispatchEvent(new PopStateEvent("popstate"));
    document.querySelector("[data-testid=stMain]")?.scrollTo(0, 0);
  };
  document.addEventListener("click", window.inferwatchLinks);
}
