"""Signal to power-off, as one bar a contender and load."""

from tests.bench import results
from tests.rig import host

FILE = host.PROJECT / "docs/benchmark.svg"
COLOURS = {"kubelet": "#8c959f", "nodegrace": "#0969da"}
WIDTH, LEFT, LONGEST_BAR, ROW = 680, 100, 440, 24


def svg(runs):
    seconds = {
        (load, contender): value
        for load in results.loads_in(runs)
        for contender in COLOURS
        if (value := results.median(runs, load, contender, "power_off")) is not None
    }
    scale = LONGEST_BAR / max(seconds.values())
    processor = "emulated CPU" if any(run["emulated"] for run in runs) else "KVM"
    title = f"Shutdown signal to power-off (median, {processor})"
    shapes, top = [f'<text x="16" y="28" font-weight="bold">{title}</text>'], 48
    for load in results.loads_in(runs):
        name = f"{load} pods" if load.isdigit() else load
        shapes.append(f'<text x="16" y="{top + 15}">{name}</text>')
        for contender, colour in COLOURS.items():
            if (value := seconds.get((load, contender))) is not None:
                length, label = round(value * scale), f"{contender} {value:.0f} s"
                shapes += [
                    f'<rect x="{LEFT}" y="{top}" width="{length}" height="20" fill="{colour}"/>',
                    f'<text x="{LEFT + length + 6}" y="{top + 15}">{label}</text>',
                ]
                top += ROW
        top += ROW // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}"'
            ' font-family="sans-serif" font-size="14">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
