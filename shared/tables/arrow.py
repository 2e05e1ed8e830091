"""Between Arrow and pandas, with users' identifiers unharmed."""

import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype, is_list_like


def to_frame(table: pa.Table) -> pd.DataFrame:
    frame = table.to_pandas(date_as_object=False)
    for name, values in zip(table.column_names, table.columns, strict=True):
        # As floats, long identifiers would merge. As objects, decimals would forget their precision.
        if (pa.types.is_integer(values.type) and values.null_count) or pa.types.is_decimal(values.type):
            frame[name] = pd.arrays.ArrowExtensionArray(values)
    return frame


def from_frame(frame: pd.DataFrame) -> pa.Table:
    """A spreadsheet's column of both numbers and text becomes text."""
    mixed = (name for name, own in frame.items() if infer_dtype(own) in ("mixed", "mixed-integer"))
    plain = frame.astype({name: "str" for name in mixed if not frame[name].map(is_list_like).any()})
    plain.attrs = {}
    return pa.Table.from_pandas(plain, preserve_index=False).replace_schema_metadata()
