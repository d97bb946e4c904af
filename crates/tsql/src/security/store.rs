//! Where the embedded server keeps its logins and policies: as JSON, in a table that T-SQL cannot name.

use rowtide_db::{Connection, Error, Result, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub trait Document: Default + Serialize + DeserializeOwned {
    const NAME: &'static str;

    fn load(db: &mut Connection) -> Result<Self> {
        if !db
            .query_one::<bool>("SELECT EXISTS (SELECT 1 FROM pragma_table_xinfo('rowtide_security'))", &[])?
        {
            return Ok(Self::default());
        }
        let text: Option<String> =
            db.query_opt("SELECT document FROM rowtide_security WHERE name = $1", params![Self::NAME])?;
        let damaged = |error| Error::failed(format!("the stored {} cannot be read: {error}", Self::NAME));
        text.map_or_else(|| Ok(Self::default()), |text| serde_json::from_str(&text).map_err(damaged))
    }

    /// The caller has held the write lock since it loaded the document.
    fn save(&self, db: &mut Connection) -> Result<()> {
        db.batch(
            "CREATE TABLE IF NOT EXISTS rowtide_security (name TEXT PRIMARY KEY, document TEXT NOT NULL)",
        )?;
        let text = serde_json::to_string(self).expect("a document is plain data");
        db.execute("REPLACE INTO rowtide_security VALUES ($1, $2)", params![Self::NAME, text]).map(drop)
    }
}
