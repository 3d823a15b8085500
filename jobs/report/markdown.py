"""The short summary, for chat or CI."""

import re

from fitonce.jobs.report.findings import Report
from fitonce.jobs.report.wording import allowed, leading_check, outcome, remarks, with_error
from fitonce.storage.errors import printable
from fitonce.storage.units import format_duration


def summarise(report: Report) -> str:
    lines = [f"## {_plain(report.title)}", "", f"**{outcome(report)}**", ""]
    lines += [f"- {_plain(line)}" for line in remarks(report)]
    lines += [""] * bool(remarks(report)) + ["| Experiment | Verdict | Leading figure |", "|---|---|---|"]
    for finding in report.experiments:
        check = leading_check(finding.checks)
        figure = f"{check.claim}: {with_error(check.value, check.error)} ({allowed(check)})" if check else ""
        lines.append(f"| {finding.number}. {finding.title} | {finding.status} | {figure} |")
    facts = f"{report.effort} run of {format_duration(report.seconds)} on {report.machine['run_on']}"
    return "\n".join([*lines, "", f"{report.began:%Y-%m-%d %H:%M} UTC; {_plain(facts)}; seed {report.seed}."])


def _plain(text: str) -> str:
    """Users' text stays text: no tag, link, emphasis or mention."""
    escaped = re.sub(r"[\\`*_\[\]|~#$!]", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@\u2060")
