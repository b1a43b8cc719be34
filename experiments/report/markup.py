"""Tables as Markdown and LaTeX. Whatever a name holds, it stays text."""

import re

from experiments.report.tables import Cell, Table

PAGE = 18  # rows that fit a page, at two lines each
LATEX = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # they would be arguments of the line break above
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}",
    "'": "'{}", '"': r"\texttt{\char34}", "-": "-{}",
    "−": "$-$", "–": "--", "†": r"$^\dagger$", "‡": r"$^\ddagger$",
}  # fmt: skip


def one_line(text: str) -> str:
    return "".join(sign if sign.isprintable() else " " for sign in text)


def markdown(text: str) -> str:
    # An underscore within a word is already plain, and names are full of them.
    special = r"[\\`*\[\]<>|~$&#]|(?<![^\W_])_|_(?![^\W_])|^[-+]|(?<=\d)[.)](?= )"
    return re.sub(special, r"\\\g<0>", one_line(text).strip())


def latex(text: str) -> str:
    return "".join(LATEX.get(sign, sign) for sign in one_line(text))


def markdown_table(table: Table) -> str:
    def cell(cell: Cell) -> str:
        text = f"**{markdown(cell.text)}**" if cell.kind == "significant" else markdown(cell.text)
        note = f"({markdown(cell.note)})" if cell.note else ""
        return " ".join(filter(None, [text, cell.interval, note]))

    lines = [
        list(map(markdown, table.header)),
        ["---"] * len(table.header),
        *([markdown(name), *map(cell, cells)] for name, cells in table.rows),
    ]
    return "\n".join([markdown(table.caption), "", *(f"| {' | '.join(line)} |" for line in lines)])


def latex_table(table: Table, name: str) -> str:
    """A float for each page's worth of rows, shrunk where it is wider than the line."""

    def cell(cell: Cell) -> str:
        text = rf"\textbf{{{latex(cell.text)}}}" if cell.kind == "significant" else latex(cell.text)
        return text + (rf" {{\scriptsize {latex(cell.interval)}}}" if cell.interval else "")

    def line(*cells: str) -> str:
        return " & ".join(cells) + r" \\"

    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for start in range(0, len(table.rows), PAGE):
        lines += [
            r"\begin{table}[htbp]",
            r"\centering\small",
            rf"\caption{{{latex(table.caption) if start == 0 else 'Continued.'}}}\smallskip",
            *[rf"\label{{tab:octap-{name}}}"] * (start == 0),
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'c' * (len(table.header) - 1)}}}",
            r"\toprule",
            line(*map(latex, table.header)),
            r"\midrule",
        ]
        for name, cells in table.rows[start : start + PAGE]:
            lines.append(line(latex(name), *map(cell, cells)))
            if any(each.note for each in cells):
                notes = (rf"{{\scriptsize {latex(each.note)}}}" for each in cells)
                lines.append(line("", *notes) + "[4pt]")
        lines += [r"\bottomrule", r"\end{tabular}}", r"\end{table}"]
    return "\n".join(lines) + "\n"
