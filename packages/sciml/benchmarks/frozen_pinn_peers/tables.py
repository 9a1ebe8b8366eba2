"""The benchmark's results as Markdown tables."""


def print_tables(results):
    for part, rows in results.items():
        if part == "machine":
            continue
        rows = {name: _summary(row) for name, row in rows.items()}
        keys = list(dict.fromkeys(key for row in rows.values() for key in row))
        print(f"\n| {part} | {' | '.join(keys)} |\n{'|---' * (len(keys) + 1)}|")
        for name, row in rows.items():
            print(f"| {name} | {' | '.join(row.get(key, '') for key in keys)} |")


def _summary(row):
    """Give each number of a row, or of a list of seeds its least and its greatest."""
    runs = row if isinstance(row, list) else [row]
    cells = {}
    for key in dict.fromkeys(key for run in runs for key in run):
        values = [run[key] for run in runs if key in run]
        if isinstance(values[0], bool):
            cells[key] = f"{sum(values)} of {len(runs)}"
        elif isinstance(values[0], str):
            cells[key] = ", ".join(dict.fromkeys(values))
        else:
            cells[key] = " to ".join(dict.fromkeys(_number(value) for value in (min(values), max(values))))
    return cells


def _number(value):
    return f"{value:.1e}" if 0 < abs(value) < 0.01 else f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}"
