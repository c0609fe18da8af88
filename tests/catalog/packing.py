"""Generated archives and workbooks."""

import io
import zipfile
from datetime import date

import xlsxwriter


def zipped(files, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def workbook(rows=None, *, at=(0, 0), hidden=(), **sheets):
    """A cell that starts with # is that error."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"strings_to_urls": False, "in_memory": True}) as book:
        day = book.add_format({"num_format": "dd/mm/yyyy"})
        for name, cells in (sheets if rows is None else {"Sheet1": rows} | sheets).items():
            sheet = book.add_worksheet(name)
            sheet.hide() if name in hidden else sheet.activate()
            for down, row in enumerate(cells, at[0]):
                for across, cell in enumerate(row, at[1]):
                    if isinstance(cell, str) and cell.startswith("#"):
                        sheet.write_formula(down, across, "=A1", None, cell)
                    else:
                        sheet.write(down, across, cell, day if isinstance(cell, date) else None)
    return file.getvalue()


def edited(book, old, new, part="xl/worksheets/sheet1.xml"):
    with zipfile.ZipFile(io.BytesIO(book)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert old in files[part]
    return zipped(files | {part: files[part].replace(old, new)})
