"""Draws a chart: build-bench/bench/work/bench-work | python3 bench/work/plot.py"""

import re
import sys

WIDTH, BAR_LEFT, BAR_WIDTH, PANEL_HEIGHT = 680, 230, 380, 72

# The table's heading, the panel's title, and patterns for Lamina's figure and the failing policy's.
PANELS = [
    ("sockets, simulated:", "sockets: CPUs busy of 16 one-core sockets (simulated)",
     r" 16 +(\S+)", "kept in the submitter's cache", r" 16 +\S+ +\S+ +(\S+)"),
    ("budget, simulated:", "budget: CPUs busy of 96, at the limit (simulated)",
     r" 96 +\S+ +(\S+)", "exact sum under a lock", r" 96 +\S+ +\S+ +\S+ +(\S+)"),
    ("zones:", "zones: millions of hand-offs a second",
     r"ordered queues +(\S+)", "a thread for each stage", r"mutex and condition +(\S+)"),
    ("latency:", "latency: microseconds until work starts (less is better)",
     r"does it +(\S+)", "always handed off", r"another thread +(\S+)"),
    ("delay:", "delay: thousands of I/Os a second",
     r"with a timer pending +(\S+)", "kicks dropped", r"timer is pending +(\S+)"),
]


def figure(table: str, pattern: str) -> float:
    match = re.search(pattern, table)
    if not match:
        sys.exit(f"the benchmark's output has no row like {pattern!r}")
    return float(match[1])


def draw_bar(top: int, label: str, value: float, largest: float, colour: str) -> None:
    width = max(1, round(BAR_WIDTH * value / largest))
    print(f'<text x="{BAR_LEFT - 8}" y="{top + 13}" text-anchor="end">{label}</text>'
          f'<rect x="{BAR_LEFT}" y="{top}" width="{width}" height="16" fill="{colour}"/>'
          f'<text x="{BAR_LEFT + width + 6}" y="{top + 13}">{value:.1f}</text>')


def main() -> None:
    output = sys.stdin.read()
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" '
          f'height="{len(PANELS) * PANEL_HEIGHT + 10}" font-family="sans-serif" font-size="13">'
          '<rect width="100%" height="100%" fill="white"/>')
    for index, (heading, title, own_row, policy, policy_row) in enumerate(PANELS):
        table = output.partition("\n" + heading)[2]
        own, failing = figure(table, own_row), figure(table, policy_row)
        top = index * PANEL_HEIGHT + 22
        print(f'<text x="10" y="{top}" font-weight="bold">{title}</text>')
        draw_bar(top + 8, "Lamina", own, max(own, failing), "#1f6fb2")
        draw_bar(top + 28, policy, failing, max(own, failing), "#a0a0a0")
    print("</svg>")


if __name__ == "__main__":
    main()
