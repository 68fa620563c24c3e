PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE entries (sort TEXT, key TEXT, json TEXT NOT NULL, PRIMARY KEY (sort, key)) WITHOUT ROWID;
INSERT INTO "entries" VALUES('attempts','1','{"id":"1","nodeset":"a","offering":{"zone":"us-central1-a","loose":true},"nodes":"hpc-a-[0-1]","began":1800000000.0,"grouped":true,"also":[{"zone":"us-central1-b","loose":true}],"cause_awaited":true}');
INSERT INTO "entries" VALUES('launches','hpc-a-0','{"began":1800000000.0,"offering":{"zone":"us-central1-a","loose":true},"also":[{"zone":"us-central1-b","loose":true}],"extra":2.0,"payers":{"genomics":1800000060.0},"last_zone":"us-central1-c"}');
INSERT INTO "entries" VALUES('summary','','{"registered_at":{"a":1800000000.0},"useless":{"a":["hpc-a-1 1800000000"]},"set_aside":{"a on us-central1-a g2-standard-8":{"time":1800000000.0,"text":"The site''s prolog failed","template":2745614147,"registers":true}},"spent":{"2027-01":6.5},"by_account":{"2027-01":{"genomics":6.5}},"unknown_month":"2027-01","blank_since":1800000000.0}');
COMMIT;
