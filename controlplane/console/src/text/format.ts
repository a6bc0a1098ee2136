/** Numbers, times and durations as the current language writes them. What is absent is a dash. */

import { type Language, useLanguage } from "./words";

const UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
] as const;

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

function unitOf(seconds: number) {
  return UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? UNITS[3];
}

function optional<T>(write: (value: T) => string) {
  return (value: T | null | undefined) => (value == null ? "–" : write(value));
}

function formats(language: Language) {
  const whole = new Intl.NumberFormat(language);
  const short = new Intl.NumberFormat(language, { notation: "compact", maximumFractionDigits: 1 });
  // English spells the month out, since its readers differ on the order of day and month.
  const moment = new Intl.DateTimeFormat(language, {
    dateStyle: language === "en" ? "medium" : "short",
    timeStyle: "medium",
  });
  const relative = new Intl.RelativeTimeFormat(language, { numeric: "auto" });
  return {
    number: optional<number>((value) => whole.format(value)),
    /** A count that may be only an upper bound. */
    count: (value: number | null | undefined, exact = true) =>
      value == null ? "–" : `${exact ? "" : "≤ "}${whole.format(value)}`,
    compact: optional<number>((value) => short.format(value)),
    rate: optional<number>((value) => `${short.format(value)}/s`),
    bytes: optional<number>((value) => {
      const power = Math.min(BYTE_UNITS.length - 1, Math.floor(Math.log2(Math.max(1, value)) / 10));
      return `${(value / 1024 ** power).toLocaleString(language, { maximumFractionDigits: 1 })} ${BYTE_UNITS[power]}`;
    }),
    /** Formats an ISO text, or milliseconds since 1970. */
    time: optional<string | number>((value) => moment.format(new Date(value))),
    ago: optional<string | number>((value) => {
      const seconds = Math.min(0, (new Date(value).getTime() - Date.now()) / 1000);
      const [unit, size] = unitOf(seconds);
      return relative.format(Math.round(seconds / size), unit);
    }),
    duration: optional<number>((seconds) => {
      const [unit, size] = unitOf(seconds);
      return (seconds / size).toLocaleString(language, { style: "unit", unit, maximumFractionDigits: 1 });
    }),
  };
}

const FORMATS = { en: formats("en"), "pt-BR": formats("pt-BR") };

export function useFormat() {
  return FORMATS[useLanguage()];
}
