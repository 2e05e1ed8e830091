"""The commands that turn into one table on disk: scoring a file, and generating data."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from shared.errors import InputError
from shared.study.files import full_key


def check_writable(out: Path, *, overwrite: bool) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file name, such as {out / 'result.csv'}.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} already exists. Choose another --out, or add --overwrite.")


def write_table(frame: pd.DataFrame, out: Path) -> None:
    """CSV or Parquet, by the name's ending. The file appears whole or not at all."""
    partial = out.with_name(f".{out.name}.partial")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        if out.suffix.lower() == ".parquet":
            frame.to_parquet(partial, index=False)
        else:
            with pa.output_stream(partial, compression="gzip" if out.suffix.lower() == ".gz" else None) as file:
                file.write((",".join(frame.columns) + "\n").encode())
                options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed")
                pyarrow.csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), file, options)
        partial.replace(out)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror or error}.") from None
    finally:
        if partial.exists():
            partial.unlink()


def score_file(model_path: Path, path: Path, spelling: dict[str, str], *, explain: bool) -> pd.DataFrame:
    """`spelling` says how this file differs from the training data."""
    from shared.model import Model

    keywords = {full_key(key).removeprefix("data.").replace("-", "_"): value for key, value in spelling.items()}
    return Model.load(model_path).score(path, explain=explain, **keywords).astype({"alert": "int8"})
