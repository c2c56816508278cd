"""CSV files in, and the report's files out."""

import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pandas as pd
import pytest

from analysis import Analysis, AnalysisError, load
from analysis.report.tables import to_latex

ROWS = [
    f"{ratio},{norm},{seed},32768,{50 - 9 * ratio * (norm == 'headwise') + (1.25 + ratio) * seed}"
    for seed in (0, 1)
    for ratio in (0, 0.75)
    for norm in ("none", "headwise")
]
HEADER = "ratio,norm,seed,length,value"
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def effects_of(tmp_path):
    def of(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return Analysis(load(tmp_path / "table.csv")).effects

    return of


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("32768", "32K"),
        CLEAN.replace("seed,length,value", "Seed,LENGTH,Value"),
        CLEAN.replace("headwise,1", "Headwise,1"),
        CLEAN.replace("\n0,none,1", "\n0.0,none,1"),
        "Results, March\n" + CLEAN,
        "My results,,,,\n" + CLEAN,
        "\n".join([f",{HEADER}", *(f"{index},{row}" for index, row in enumerate(ROWS))]),
        "\n".join([f"run,{HEADER}", *(f"job{index},{row}" for index, row in enumerate(ROWS))]),
        "\n".join([HEADER, *ROWS[:4], HEADER, *ROWS[4:]]),
        "\n".join([HEADER, *reversed(ROWS)]),
        EUROPEAN,
        "sep=;\n" + EUROPEAN,
    ],
    ids=lambda text: repr(text[:40]),
)
def test_a_table_as_people_save_it_gives_the_clean_result(effects_of, text):
    pd.testing.assert_frame_equal(effects_of(text), effects_of(CLEAN))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs a header"),
        (CLEAN.replace("headwise", "headwise.", 1), "line 3: no other row has norm='headwise.'"),
        (CLEAN + ROWS[0], "line 10 repeats"),
        (CLEAN + "0,none,2,32768,oom", "line 10: value is 'oom'"),
        (CLEAN + "0,none,2,32768,4,5", "line 10 has 6 fields"),
        (CLEAN + "0,,2,32768,4", "line 10: norm is empty"),
        (CLEAN + "0,none,2,long,4", "write 32768 or 32k"),
        (CLEAN.replace("norm", "Ratio"), "two columns"),
        ("a;value\nx;1,250\ny;2,500", "decimals or thousands"),
        ("a,b,c\nx,1.5,2.5\ny,3.5,4.5\nz,5.5,6.5", "choose one with --metric: b, c"),
    ],
    ids=lambda text: text[-25:],
)
def test_an_ambiguous_table_is_refused_with_the_cause(effects_of, text, cause):
    with pytest.raises(AnalysisError, match=cause):
        effects_of(text)


def test_another_encoding_is_named(effects_of):
    with pytest.raises(AnalysisError, match="UTF-8"):
        effects_of(CLEAN, "utf-16")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text_and_a_report_reads_its_own_results(ablate):
    markup, formula = r"<script>a</script> $\x$ 5% | &", '=HYPERLINK("x")'
    study = ablate.study(
        "odd",
        f"""
eval: {{tasks: [], define: {{'{markup}': {{like: toy_recall}}}}}}
sweep:
  factors:
    "it's <b>": {{'{formula}': {{}}, '{markup}': {{model.kv_heads: 1}}}}
  seeds: [0, 1]
""",
    )
    assert markup in ablate("run", study).out
    ablate("report", "runs/odd", "--out", "first")
    report = ablate.folder / "first"
    page = Page((report / "report.html").read_text())
    assert markup in page.text
    assert not page.tags & {"script", "b", "link"}
    assert all(source.startswith("data:image/png") for source in page.sources)
    assert set(pd.read_csv(report / "results.csv")["it's <b>"]) == {f"'{formula}", markup}
    assert r"\${\textbackslash}x\$ 5\% \textbar{} \&" in (report / "tables/cells.tex").read_text()
    assert r"\<script\>a\</script\> \$\\x\$ 5% \| \&" in (report / "tables/cells.md").read_text()

    one = ablate("report", "runs/odd", "--where", f"it's <b>={markup}", "--out", "one").out
    assert formula not in one
    ablate("report", report / "results.csv", "--out", "second")
    first, second = (pd.read_csv(f"{name}/effects.csv") for name in ("first", "second"))
    columns = ["term", "contrast", "estimate", "seed_error"]
    pd.testing.assert_frame_equal(first[columns], second[columns])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_tables_compile_with_any_symbol_and_fit_a_page(tmp_path):
    symbols = pd.DataFrame({"θ_1": ["[a]", "*é", r"≥ 5% & \x ^~#{$", "<0.001"], "mean": "-1.5"})
    Analysis("olmpool", factors="swa, gqa, qk").write_report(tmp_path)
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    end = r"\par\noindent\input{tables/effects}\end{document}"
    (tmp_path / "paper.tex").write_text(start + to_latex(symbols) + end)
    log = subprocess.check_output(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path)
    assert b"Overfull" not in log


def test_a_report_never_replaces_a_users_file(ablate):
    (ablate.folder / "results.csv").write_text(CLEAN)
    assert "another --out" in ablate("report", "results.csv", "--out", ".", code=2).err
    assert (ablate.folder / "results.csv").read_text() == CLEAN


def test_analysis_imports_without_torch():
    code = "import sys, analysis.report.page; sys.exit(bool({'torch', 'ablate'} & {*sys.modules}))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_other_numeric_columns_are_neither_averaged_in_nor_taken_from_the_factors(effects_of):
    rows = [f"{n % 2},{n // 2},accuracy,{50 + n % 2 * 3 + n // 2},{n**3}" for n in range(6)]
    effects = effects_of("\n".join(["kv,seed,metric,score,seconds", *rows]))
    assert list(effects["estimate"]) == [3]
    rows = [f"{2 ** (n // 2)},{n % 2},{50 + n}" for n in range(9)]
    assert "window" in list(effects_of("\n".join(["window,qk,score", *rows]))["term"])
