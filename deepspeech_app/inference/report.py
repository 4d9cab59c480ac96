"""`evaluate`'s report: one HTML page that needs no other file."""

from html import escape

from deepspeech_app.inference.analysis import Analysis, Column, Miss, align_words

_CONFUSIONS_SHOWN = 20
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
  color: #222 }
h1 { margin-bottom: 0 } .note { color: #666; overflow-wrap: anywhere; margin: .3rem 0 }
.figures { display: flex; flex-wrap: wrap; gap: .5rem 2.2rem; margin: 1.4rem 0 }
.figures b { display: block; font-size: 1.6rem }
main { display: flex; flex-wrap: wrap; gap: 0 3rem } #worst { flex: 1 1 28rem }
td, th { padding: .15rem 1rem .15rem 0; text-align: left }
article { border-top: 1px solid #ddd; padding: .4rem 0 .7rem }
.words { display: flex; flex-wrap: wrap; gap: .3rem .15rem }
.words > span { padding: .1rem .35rem; border-radius: 4px } .words bdi { display: block }
.substitution { background: #ffe6a8 } .deletion { background: #ffd0d0 }
.insertion { background: #cfe4ff }
"""


def render_report(analysis: Analysis, model: str, manifest: str) -> str:
    scores = analysis.scores()
    low, high = scores["wer_interval"]
    figures = {
        f"WER (95%: {low:.1f} to {high:.1f})": f"{scores['wer']:.2f}%",
        "CER": f"{scores['cer']:.2f}%",
        **{name: scores[name] for name in ("substitutions", "deletions", "insertions", "words")},
        "utterances": scores["utterances"],
    }
    confusions = "".join(
        f"<tr><td>{_word(said)}<td>{_word(heard)}<td>{count}"
        for (said, heard), count in analysis.confusions.most_common(_CONFUSIONS_SHOWN)
    )
    worst = "".join(map(_utterance, sorted(analysis.worst, reverse=True))) or "<p>No errors.</p>"
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Evaluation of {escape(model)}</title><style>{_STYLE}</style>
<h1>Evaluation</h1><p class="note">{escape(model)} on {escape(manifest)}</p>
<div class="figures">{"".join(f"<div><b>{v}</b>{name}</div>" for name, v in figures.items())}</div>
<main><section id="worst"><h2>Worst utterances</h2>
<p class="note">The reference stands above what was heard:
<span class="substitution">substitution</span> <span class="deletion">deletion</span>
<span class="insertion">insertion</span></p>{worst}</section>
<section><h2>Commonest confusions</h2>
<table><tr><th>Reference<th>Heard<th>Times{confusions}</table></section></main></html>
"""


def _utterance(miss: Miss) -> str:
    columns = "".join(map(_column, align_words(miss.reference, miss.hypothesis)))
    heading = f"{miss.errors} wrong of {len(miss.reference.split())}: {escape(miss.name)}"
    return f'<article><p class="note">{heading}</p><div class="words">{columns}</div></article>'


def _column(column: Column) -> str:
    said, heard = column
    kind = "substitution" if said and heard else "deletion" if said else "insertion"
    return f'<span class="{"" if said == heard else kind}">{_word(said)}{_word(heard)}</span>'


def _word(word: str | None) -> str:
    return f"<bdi>{escape(word) if word else '&mdash;'}</bdi>"
