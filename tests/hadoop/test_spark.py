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

        scan, context = table._jdf.queryExecution().toRdd(), spark.sparkContext._jsc.sc()
        self.assertGreater(scan.getNumPartitions(), 0)
        for partition in range(scan.getNumPartitions()):
            hosts = context.getPreferredLocs(scan, partition).mkString(" ").split()
            self.assertTrue(hosts and set(hosts) <= {"dn1", "dn2", "dn3", "dn4"}, hosts)
