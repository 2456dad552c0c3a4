"""Run a pipeline on Spark with `mapInArrow`. Needs pyspark, pandas and Java."""

import os
import sys

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

import arrowshape as ash

# Spark holds flat lists and cannot take a fixed-size one back: enter by retype, leave by to_list.
PIPELINE = (
    ash.Pipeline()
    .retype((4, 6, 3), dims="HWC", channels="RGB")
    .permute("CHW")
    .normalize(scale=1 / 255)
    .to_list()
)
# to_list gives large lists, which Spark refuses too. This cast copies only the offsets.
RESULT = pa.schema({"id": pa.int64(), "image": pa.list_(pa.float32())})


def local_spark() -> SparkSession:
    os.environ.update(
        SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost", PYSPARK_PYTHON=sys.executable
    )
    return (
        SparkSession.builder.master("local[2]")
        .config("spark.ui.enabled", "false")
        .config("spark.sql.execution.arrow.maxRecordsPerBatch", 32)  # The default is 10,000 rows.
        .getOrCreate()
    )


def main() -> None:
    spark = local_spark()
    pixels = np.arange(5 * 72).reshape(5, 4, 6, 3) % 256
    rows = [(index, row.ravel().tolist()) for index, row in enumerate(pixels)]
    photos = spark.createDataFrame([*rows, (5, None)], "id long, image array<smallint>")

    prepared = photos.mapInArrow(
        lambda batches: (PIPELINE.transform(batch, "image").cast(RESULT) for batch in batches),
        "id long, image array<float>",
    )

    *images, missing = (row.image for row in prepared.orderBy("id").collect())
    spark.stop()
    expected = pixels.astype("float32").transpose(0, 3, 1, 2) * np.float32(1 / 255)
    np.testing.assert_array_equal(images, expected.reshape(5, -1))
    assert missing is None
    print("Spark's rows equal NumPy's, and the null row is null.")


if __name__ == "__main__":
    main()
