"""The benchmark's results as Markdown."""


def cell(value):
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return f"{cell(sorted(value)[len(value) // 2])} ({cell(min(value))} to {cell(max(value))})"
    if isinstance(value, float):
        return f"{value:.3g}" if value == 0 or 0.01 <= abs(value) < 1000 else f"{value:.1e}".replace("e-0", "e-")
    return f"`{value}`" if "*" in str(value) else str(value)


def print_tables(results):
    """Each finished task holds rows by name. A list is shown as its median and its range."""
    for part, tasks in results.items():
        if part == "machine":
            continue
        tables = {}
        for rows in tasks.values():
            for name, row in rows.items():
                tables.setdefault(tuple(row), []).append([name, *map(cell, row.values())])
        for columns, lines in tables.items():
            print(f"\n### {part}\n")
            for line in (["", *columns], ["---"] * (len(columns) + 1), *lines):
                print(f"| {' | '.join(line)} |")
