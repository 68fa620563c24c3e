PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE entries (sort TEXT, key TEXT, json TEXT NOT NULL, PRIMARY KEY (sort, key)) WITHOUT ROWID;
INSERT INTO "entries" VALUES('summary','','{"began":1800000000.0}');
COMMIT;
