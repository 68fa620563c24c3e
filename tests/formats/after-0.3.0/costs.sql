PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE charges (
    hour INTEGER, nodeset TEXT, job TEXT, user TEXT, account TEXT, dollars REAL NOT NULL,
    PRIMARY KEY (hour, nodeset, job, user, account)
) WITHOUT ROWID;
INSERT INTO "charges" VALUES(500000,'a','7','alice','genomics',6.5);
CREATE TABLE facts (name TEXT PRIMARY KEY, value);
INSERT INTO "facts" VALUES('unknown month','2027-01');
INSERT INTO "facts" VALUES('charged until',1800000000);
CREATE TABLE vms (node TEXT PRIMARY KEY, json TEXT NOT NULL);
INSERT INTO "vms" VALUES('hpc-a-0','{"began":1800000000.0,"offering":{"zone":"us-central1-a","loose":true},"also":[{"zone":"us-central1-b","loose":true}],"extra":2.0,"payers":{"genomics":1800000060.0},"last_zone":"us-central1-c"}');
COMMIT;
