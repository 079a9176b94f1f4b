"""`--schema FILE` gives keys, types and foreign keys to tables that have no schema changes in the log."""

import datetime as dt

import pyarrow as pa
import pytest

from support.ddl import Binlog, complete_rows
from support.lake import hour
from support.server import Server

DUMP = """\
-- MySQL dump 10.13
--
-- Host: localhost    Database: shop
/*!40101 SET @OLD_CHARACTER_SET_CLIENT=@@CHARACTER_SET_CLIENT */;
DROP TABLE IF EXISTS `lines`;
CREATE TABLE `lines` (
  `code` varchar(9) NOT NULL COMMENT 'a;b',
  `bill` int DEFAULT NULL,
  UNIQUE KEY `code` (`code`),
  CONSTRAINT `of_bill` FOREIGN KEY (`bill`) REFERENCES `bills` (`number`) ON DELETE CASCADE
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
CREATE TABLE `bills` (
  `number` int NOT NULL,
  `due` date DEFAULT NULL,
  PRIMARY KEY (`number`)
) ENGINE=InnoDB;
CREATE TABLE `notes` (
  `id` int DEFAULT NULL
);
CREATE TABLE `logged` (
  `id` int NOT NULL,
  `v` date NOT NULL,
  PRIMARY KEY (`v`)
);
DELIMITER ;;
CREATE PROCEDURE `p`()
BEGIN
  DROP TABLE bills;
  CREATE TABLE bills (other int primary key);
END ;;
DELIMITER ;
"""


@pytest.mark.parametrize("names_its_database", [True, False])
def test_a_dump_describes_the_tables_that_the_log_does_not(lake, tmp_path, names_its_database):
    dump = tmp_path / "schema.sql"
    dump.write_text(DUMP if names_its_database else DUMP.replace("-- Host", "--"))
    log = Binlog(lake)
    log.create(1, "logged", "v int")
    log.insert(1, "logged", id=1, v=2)
    log.insert(1, "notes", id=1)
    for number in (1, 2):
        log.insert(1, "bills", number=number, due=2)
        log.insert(1, "lines", code=f"line {number}", bill=number)
    log.delete(2, "bills", number=1, due=2)
    lake.write([*log.events, lake.tick(99)])
    with Server("serve", "--changes", lake.changes, "--state", lake.state, "--schema", dump) as server:
        assert complete_rows(server, "bills") == [(2, dt.date(1970, 1, 3))]
        assert complete_rows(server, "lines") == [("line 2", 2)]
        assert complete_rows(server, "logged") == [(1, 2)]
        with pytest.raises(pa.ArrowException, match="--primary-key"):
            server.get(table="notes", at=hour(3))
