CREATE UNIQUE INDEX rowtide_task_tallies_key ON rowtide_task_tallies (server, state);

CREATE TRIGGER rowtide_tally_added AFTER INSERT ON rowtide_finished_tasks BEGIN
    UPDATE rowtide_task_tallies SET tasks = tasks + 1 WHERE server = NEW.server AND state = NEW.state;
    INSERT INTO rowtide_task_tallies (server, state, tasks) SELECT NEW.server, NEW.state, 1 WHERE changes() = 0;
END;

CREATE TRIGGER rowtide_tally_removed AFTER DELETE ON rowtide_finished_tasks BEGIN
    UPDATE rowtide_task_tallies SET tasks = tasks - 1 WHERE server = OLD.server AND state = OLD.state;
END;
