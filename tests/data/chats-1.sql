-- A store as format version 1 wrote it. Never edit: every later release must open it.
BEGIN TRANSACTION;
CREATE TABLE attachments (id TEXT PRIMARY KEY, name TEXT NOT NULL, note TEXT NOT NULL, text TEXT NOT NULL);
INSERT INTO "attachments" VALUES('a1','red.png','','');
CREATE TABLE chats (
            id TEXT PRIMARY KEY,
            title TEXT NOT NULL DEFAULT '',
            model TEXT NOT NULL DEFAULT '',
            system_prompt TEXT NOT NULL DEFAULT '',
            thinks INTEGER,
            thinking_budget INTEGER,
            leaf_id TEXT,
            left_out INTEGER NOT NULL DEFAULT 0,
            updated_s REAL NOT NULL DEFAULT 0,
            deleted_s REAL
        );
INSERT INTO "chats" VALUES('c1','What is this?','starter','Be brief',1,NULL,'m2',0,1.79820803441207480426e+09,NULL);
CREATE TABLE messages (
            id TEXT PRIMARY KEY,
            chat_id TEXT NOT NULL,
            parent_id TEXT,
            role TEXT NOT NULL,
            created_s REAL NOT NULL,
            model TEXT NOT NULL,
            usage TEXT,
            thinking_s REAL,
            ending TEXT,
            attachments TEXT NOT NULL,
            text TEXT NOT NULL,
            reasoning TEXT NOT NULL
        );
INSERT INTO "messages" VALUES('m1','c1',NULL,'user',1.79820803441194105145e+09,'',NULL,NULL,NULL,'["a1"]','What is this?','');
INSERT INTO "messages" VALUES('m2','c1','m1','assistant',1.7982080344120621681e+09,'starter','{"prompt_tokens": 9, "cached_tokens": 3, "read_tokens": 9, "generated_tokens": 2, "first_token_s": 0.1, "generation_s": 0.2}',0.1,'finished','[]','Red','Hm');
CREATE TABLE pictures (
            attachment_id TEXT NOT NULL,
            position INTEGER NOT NULL,
            png BLOB NOT NULL,
            PRIMARY KEY (attachment_id, position)
        );
INSERT INTO "pictures" VALUES('a1',0,X'89504E470D0A1A0A0000000D4948445200000001000000010802000000907753DE0000000C49444154789C63F8CFC0000003010100C9FE92EF0000000049454E44AE426082');
CREATE INDEX messages_by_chat ON messages (chat_id);
COMMIT;
PRAGMA user_version = 1;
