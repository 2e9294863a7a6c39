// Formats seconds as m:ss or h:mm:ss, followed by up to three decimals.
export function formatDuration(seconds, decimals = 0) {
  const milliseconds = Math.round(seconds * 1000);
  const whole = Math.floor(milliseconds / 1000);
  const formatField = (number) => String(Math.floor(number) % 60).padStart(2, "0");
  const prefix = whole < 3600 ? Math.floor(whole / 60) : `${Math.floor(whole / 3600)}:${formatField(whole / 60)}`;
  const fraction = String(milliseconds % 1000).padStart(3, "0").slice(0, decimals);
  return `${prefix}:${formatField(whole)}${decimals ? "." : ""}${fraction}`;
}

export const formatCount = (count) => count.toLocaleString("en");

export const pluralize = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatConcept = (concept) => ({ hash_alert: "alert list", perceptual_alert: "perceptual match" })[concept] ?? concept;
