"""Selects the keyword cells of a text file or workbook, by column titles in the eight languages."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from fl_app.common.tables import HEADER_SEARCH_LINES, create_csv_reader
from fl_app.common.text_files import read_lines
from fl_app.common.workbooks import WORKBOOK_SUFFIXES, format_cell, read_workbook
from fl_app.errors import UserError

# In the order en, de, fr, es, it, pt, pl, ro, as `_fold_title` returns them.
_KEYWORD_TITLE = re.compile(
    "keywords?|searchterms?|searchwords?|keyphrases?"
    "|(stich|schlag|schlue?ssel|such)woe?rt(e|er)?|(such|schlue?ssel)begriffe?"
    "|mots?clef?s?|termes?derecherche"
    "|palabras?claves?|terminos?debusqueda"
    "|parol[ae]chiave|termin[ei]diricerca"
    "|palavras?chaves?|termos?de(pesquisa|busca)"
    "|s[lł]ow[oa]klucz(e|owe)?|fraz[ay]kluczow[ae]"
    "|cuv(ant|inte)cheie|termeni?decautare"
)
# These are also plausible keywords, so they are titles only next to a note title.
_GENERIC_TITLE = re.compile(
    "(word|term|phrase|name|expression)s?|woe?rt(er)?|begriffe?|namen|(mot|terme|nom)s?"
    "|(palabra|termino|frase|nombre)s?|parol[ae]|termin[ei]|nom[ei]|(palavra|termo)s?"
    "|(s[lł]ow|has[lł])[oa]|fraz[ay]|termin|nazwa|cuv(ant|inte)|termeni?|nume"
)
_NOTE_TITLE = re.compile(
    "(note|comment|remark|description|meaning)s?|categor(y|ies?|ia)|priority"
    "|(bemerkung|anmerkung|notiz|beschreibung|bedeutung)(en)?|(kommentar|hinweis)e?|kategori[ea]|prioritae?t"
    "|(remarque|commentaire|observation)s?|priorite"
    "|(nota|comentario)s?|observacion(es)?|descripcion|prioridade?"
    "|comment[oi]|osservazion[ei]|descrizione|priorita"
    "|observac(ao|oes)|descricao"
    "|uwag[ai]|notatk[ai]|komentarze?|opis|priorytet"
    "|observati[ei]|comentari[ui]|descriere|prioritate"
)


def is_keyword_title(text: str) -> bool:
    """Return whether `text` is a column title that means "keyword"."""
    return bool(_KEYWORD_TITLE.fullmatch(_fold_title(text)))


def read_keyword_cells(path: Path, encoding: str | None) -> Iterator[Iterator[str]]:
    """Yield each sheet's keyword cells. Without a header, these are all its lines or cells."""
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        yield _select_text_cells(path, read_lines(path, encoding))
        return
    for _, values in read_workbook(path):
        rows = [list(map(format_cell, row)) for row in values]
        header = _find_header(path, rows[:HEADER_SEARCH_LINES])
        yield _select_columns(rows[header[0] + 1 :], header[1]) if header else chain.from_iterable(rows)


def _select_text_cells(path: Path, lines: Iterator[str]) -> Iterator[str]:
    first_lines = list(islice(lines, HEADER_SEARCH_LINES))
    for delimiter in "\t;,|":
        rows = [next(create_csv_reader([line], delimiter)) for line in first_lines]
        if header := _find_header(path, rows):
            body = (f"{line}\n" for line in chain(first_lines[header[0] + 1 :], lines))
            return _select_columns(create_csv_reader(body, delimiter, skipinitialspace=True), header[1])
    return chain(first_lines, lines)


def _select_columns(rows: Iterable[Sequence[str]], column_indices: Sequence[int]) -> Iterator[str]:
    return (row[index] for row in rows for index in column_indices if index < len(row))


def _find_header(path: Path, rows: Sequence[Sequence[str]]) -> tuple[int, list[int]] | None:
    """Return the index of the header row and the indices of its keyword columns."""
    data_rows = [(index, row) for index, row in enumerate(rows) if _is_data_row(row)]
    for row_index, row in data_rows:
        titles = [_fold_title(cell) for cell in row]
        note_titles = [cell for cell, title in zip(row, titles, strict=True) if _NOTE_TITLE.fullmatch(title)]
        columns = [index for index, title in enumerate(titles) if _KEYWORD_TITLE.fullmatch(title)]
        is_first_row, is_last_row = row_index == data_rows[0][0], row_index == data_rows[-1][0]
        # In a typed list such as "keywords, gun, knife" a space follows each delimiter.
        has_columns = sum(bool(cell[:1].strip()) for cell in row) > 1
        if columns and (note_titles or (has_columns and not is_last_row)):
            return row_index, columns
        # "word,note,letter" is a list of three keywords unless the rows below have the same width.
        widths_below = {len(cells) for index, cells in data_rows if index > row_index}
        if len(row) > 1 and note_titles and widths_below == {len(row)}:
            if columns := [index for index, title in enumerate(titles) if _GENERIC_TITLE.fullmatch(title)]:
                return row_index, columns
            if is_first_row and has_columns:
                raise UserError(
                    f"{path}, line {row_index + 1}: expected a column titled 'keyword' next to the column "
                    f"{note_titles[0]!r}, found none. Rename the column of keywords, or write one keyword "
                    "per line."
                )
    return None


def _is_data_row(row: Sequence[str]) -> bool:
    """Return False for an empty row or a comment. The cell "#" is the title of a row number column."""
    first_cell = row[0].strip() if row else ""
    return any(map(str.strip, row)) and (
        first_cell == "#" or not first_cell.lower().startswith(("#", "sep="))
    )


def _fold_title(title: str) -> str:
    """Keep only the letters, without diacritics or a parenthesis: "Mot-clé 2 (FR)" gives "motcle"."""
    return re.sub(r"\([^()]*\)|[\W\d_]", "", unicodedata.normalize("NFKD", title)).lower()
