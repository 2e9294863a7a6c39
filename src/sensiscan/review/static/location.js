// The filters and the position, kept in the URL's fragment so that they survive a reload.

export const position = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function savePosition(changes) {
  Object.assign(position, changes);
  const fragment = `#${new URLSearchParams(Object.entries(position).filter(([, value]) => (value ?? "") !== ""))}`;
  if (fragment !== location.hash) history.replaceState(null, "", fragment);
}
