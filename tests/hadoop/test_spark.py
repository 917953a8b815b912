"""PySpark, which brings its own release of Hadoop's client."""

import os
import sys
import unittest

from pyspark.sql import SparkSession, functions
from world import HOME, cluster, keelfs

ROWS, PARTS = 200_000, 5


class Spark(unittest.TestCase):
    def test_partitioned_parquet_adds_up_and_tasks_know_where_it_lies(self):
        os.environ |= {
            "HADOOP_CONF_DIR": str(cluster().conf),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "PYSPARK_PYTHON": sys.executable,
        }
        settings = {
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.shuffle.partitions": "2",
            "spark.local.dir": str(HOME),
            "spark.log.level": "ERROR",
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        }
        spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
        self.addCleanup(spark.stop)
        table = spark.range(ROWS).withColumn("part", functions.col("id") % PARTS)
        for mode in ["error", "overwrite"]:
            table.write.mode(mode).partitionBy("part").parquet("/spark/table")
        names = keelfs("fs", "ls", "-C", "/spark/table").decode().split()
        expected = ["_SUCCESS", *(f"part={part}" for part in range(PARTS))]
        self.assertEqual(names, [f"/spark/table/{name}" for name in expected])

        table = spark.read.parquet("/spark/table")
        sums = dict(map(tuple, table.groupBy("part").sum("id").collect()))
        self.assertEqual(sums, {part: sum(range(part, ROWS, PARTS)) for part in range(PARTS)})

        spark.range(40_000).coalesce(1).write.option("compression", "none").parquet("/spark/one")
        (path,) = keelfs("fs", "ls", "-C", "/spark/one/part-*").decode().split()
        scan = spark.read.parquet(path)._jdf.queryExecution().toRdd()
        hosts = spark.sparkContext._jsc.sc().getPreferredLocs(scan, 0).mkString(" ").split()
        self.assertCountEqual(hosts, cluster().blocks(path)[0]["hosts"])
        self.assertEqual(len(hosts), 3)
