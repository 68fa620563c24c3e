PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE entries (sort TEXT, key TEXT, json TEXT NOT NULL, PRIMARY KEY (sort, key)) WITHOUT ROWID;
INSERT INTO "entries" VALUES('attempts','1','{"id":"1","nodeset":"a","offering":{"zone":"us-central1-c","machine_type":"a2-ultragpu-1g","spot":false,"reservation":"r"},"nodes":"hpc-a-0","began":1800000000.0,"whole":true,"operation":"zones/us-central1-c/operations/o","answered":1800000000.0,"cause":"quota","text":"né \"x\"","errors":[{"code":"QUOTA_EXCEEDED","message":"x"}],"zone":"us-central1-c"}');
INSERT INTO "entries" VALUES('denials','7','{"nodeset":"a","since":1800000000.0,"bounced":{"a":1800000000.0}}');
INSERT INTO "entries" VALUES('launches','hpc-a-0','{"began":1800000000.0,"stage":"created","since":1800000000.0,"offering":{"zone":"us-central1-c","machine_type":"a2-ultragpu-1g","spot":false,"reservation":"r"},"zone":"us-central1-c","asked":1800000000.0,"created":1800000000.0,"job":"7","spare":true,"probe":{"zone":"us-central1-c","machine_type":"a2-ultragpu-1g","spot":false,"reservation":"r"},"despite_exclusion":true,"hooked":true,"request":"q","carrier":"q","attempts":["1"],"timer":1800000000.0,"recalled":1800000000.0,"leftover":{"zone":"us-central1-c","machine_type":"a2-ultragpu-1g","spot":false,"reservation":"r"},"unsure":true,"given_back":true,"owed":true,"told":1800000000.0}');
INSERT INTO "entries" VALUES('requests','q','{"place":"zones/us-central1-a","body":{"count":1,"perInstanceProperties":{"hpc-a-0":{}}}}');
INSERT INTO "entries" VALUES('summary','','{"read_at":1800000000.0,"followed":["a"],"excluded":["hpc-a-[0-7]"],"vm_ended":1800000000.0,"cause_awaited":{"hpc-a-1":1800000000.0},"unhooked":["b"],"failed_at":{"a":1800000000.0},"node_seconds":{"a on us-central1-c":60.0}}');
COMMIT;
