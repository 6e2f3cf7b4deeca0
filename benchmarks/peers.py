"""llmhelper beside its peers, in one run. See docs/performance.md for the set-up."""

import argparse
import resource
import statistics
import sys
import tempfile
from typing import NamedTuple

from harness import client, serving

ALL = ("llmhelper", "openai_sdk", "pydantic_ai", "dspy", "instructor", "langchain")


class Job(NamedTuple):
    title: str
    rows: int
    at_once: int
    clients: tuple[str, ...]  # llmhelper's first
    route: str = ""
    rerun: bool = False
    requests_a_row: int = 1


JOBS = {
    "start": Job("start to first stored result", 1, 1, ALL),
    "rows": Job("2,000 rows, 64 at once, instant server", 2000, 64, ALL, rerun=True),
    "slow": Job("5,000 rows, 1,000 at once, 0.5 s replies", 5000, 1000, ALL, "/slow"),
    "anthropic": Job(
        "2,000 rows that litellm translates", 2000, 64, ("llmhelper_anthropic", "instructor_anthropic")
    ),
    "mistral": Job(
        "2,000 rows that litellm also sends", 2000, 64, ("llmhelper_mistral", "instructor_mistral")
    ),
    "loop": Job("2,000 sync calls in a plain loop", 2000, 1, ("llmhelper_loop", "openai_sdk_loop")),
    "tool": Job("one 20-turn tool loop", 1, 1, ("llmhelper_tools", "pydantic_ai_tools"), "/loop", False, 21),
    "tools": Job(
        "50 such loops in a row", 50, 1, ("llmhelper_tools", "pydantic_ai_tools"), "/loop", False, 21
    ),
}
STORES_NOTHING = ("openai_sdk", "pydantic_ai")


def report(title: str, times: dict[str, list[float]]) -> None:
    medians = {name: statistics.median(runs) for name, runs in times.items() if runs}
    ours, *peers = medians
    best = min(peers, key=medians.get)
    cells = ", ".join(f"{name} {medians[name]:.2f}" for name in peers)
    print(
        f"| {title} | {medians[ours]:.2f} | {cells} | {medians[best] / medians[ours]:.2f}x {best} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the python of a venv that has the peers")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print("| Job | llmhelper, s | Peers, s | Against the best |\n|---|---|---|---|")
    with serving() as server, tempfile.TemporaryDirectory() as scratch:
        for job in map(JOBS.get, args.jobs):
            first, again = ({name: [] for name in job.clients} for _ in range(2))
            for repeat in range(args.repeats):
                for name in job.clients:
                    fastest = min((runs[0] for runs in list(first.values())[1:] if runs), default=0)
                    if repeat and first[name][0] > 2 * fastest and not job.rerun:
                        continue  # far from the best peer, so once is enough
                    python = sys.executable if name.startswith("llmhelper") else args.python
                    run = (
                        python,
                        name,
                        server,
                        job.route,
                        job.rows,
                        job.at_once,
                        tempfile.mkdtemp(dir=scratch),
                    )
                    timing = client(*run)
                    assert timing.requests == job.rows * job.requests_a_row, (name, timing)
                    first[name].append(timing.seconds)
                    if job.rerun and name not in STORES_NOTHING:
                        timing = client(*run)
                        assert timing.requests == 0, (name, timing)
                        again[name].append(timing.seconds)
            report(job.title, first)
            if job.rerun:
                report("rerun of those", again)


if __name__ == "__main__":
    main()
