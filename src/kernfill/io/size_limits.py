"""Size limits on input files. Each is far above what real tables need."""

MAX_COLUMNS = 20_000
MAX_CELL_BYTES = 131_072
MAX_ROW_BYTES = 8 * 2**20
MAX_STATISTICAL_CELLS = 50_000_000  # SPSS, Stata and SAS files are loaded entirely into memory
MAX_WORKBOOK_BYTES = 600 * 2**20  # decompressed
MAX_WORKBOOK_TEXT_BYTES = 256 * 2**20  # counting every occurrence of a repeated string
MAX_WORKBOOK_CELLS = 10_000_000
_MAX_COMPRESSION_RATIO = 250
_BASE_ALLOWANCE_BYTES = 64 * 2**20


def check_decompressed_size(
    file_label: str, compressed_size: int, decompressed_size: int, max_size: float = float("inf")
) -> None:
    """Raise ValueError if the size in bytes exceeds `max_size` or the compression ratio limit."""
    ratio_limit = _BASE_ALLOWANCE_BYTES + _MAX_COMPRESSION_RATIO * compressed_size
    if decompressed_size > min(max_size, ratio_limit):
        raise ValueError(
            f"{file_label} decompresses to over {decompressed_size >> 20:,} MB from "
            f"{compressed_size >> 10:,} kB, which exceeds the limit. If it is a valid table, "
            "provide it as an uncompressed CSV file."
        )


def check_column_count(file_label: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise ValueError(
            f"{file_label} has {column_count:,} columns, over the limit of {MAX_COLUMNS:,}. Drop "
            "some."
        )
