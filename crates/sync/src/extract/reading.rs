//! Running an extraction's queries into the spool.

use jiff::Timestamp;
use rowtide_db::{FromValue, Result, Value, bulk, quote};

use super::Extraction;
use crate::definition::{Mask, Mode};
use crate::feed::{Feed, Position, Reading};
use crate::mask::MaskKey;
use crate::rows::{Encoding, Folding, Row, Rows, Spool, Writer};
use crate::shape::{Form, meta};
use crate::target::{Action, Place};
use crate::upstream::Upstream;

/// A commit time as it was read, and parsed. The rows of a transaction share it.
pub(super) type LastTime = (Value, Value);

/// What is where in the rows of a query.
#[derive(Default)]
pub(super) struct Layout {
    hashed: Vec<usize>,
    /// How many fields come before the table's columns, if the rows have all of those.
    lead: Option<usize>,
}

/// One table's changes, read but not yet folded.
pub(crate) struct Changed {
    pub rows: Rows,
    place: Place,
    has_old_images: bool,
}

impl Changed {
    pub fn bytes(&self) -> usize {
        self.rows.bytes()
    }
}

impl Extraction {
    /// The changes above `after`, up to and including `to`.
    pub fn changes<U: Upstream>(
        &self,
        db: &mut U,
        feed: &dyn Feed<U>,
        (after, to): (Position, Position),
        place: Place,
        spool: &Spool,
    ) -> Result<Changed> {
        let is_folded = self.shape.form != Form::Events;
        // Only its old image shows that a row has left the filter.
        let wants_old_images =
            self.mode == Mode::History || self.filter.is_some() || self.habits.wants_old_images;
        let is_applied_by_key = self.mode != Mode::History;
        let reading = Reading { after, to, columns: &self.inputs(), is_applied_by_key, wants_old_images };
        let changes = feed.changes(db, &self.source, &reading)?;
        let (operation, mut condition) = (quote(meta::OPERATION), self.condition());
        let mut lead: Vec<_> =
            self.shape.columns.iter().filter(|field| field.id == 0).map(|field| quote(&field.name)).collect();
        let mut outputs: Vec<_> = self.outputs().collect();
        lead.extend(is_folded.then(|| operation.clone()));
        if self.filter.is_some() && !changes.has_old_images {
            // The target may have the row, so it gets a delete, with nothing but the key.
            for lead in lead.iter_mut().filter(|lead| **lead == operation) {
                *lead = format!("CASE WHEN {condition} THEN {operation} ELSE 1 END");
            }
            for (output, _) in
                outputs.iter_mut().zip(self.included()).filter(|(_, (at, _))| !self.source.key.contains(at))
            {
                *output = format!("CASE WHEN {condition} THEN {output} END");
            }
            condition = match self.is_exact(place) {
                true => format!("{operation} <> 2 OR {condition}"),
                false => "1 = 1".into(),
            };
        }
        let select = [&lead[..], &outputs, &self.checksums()].concat().join(", ");
        let query = format!("SELECT {select} FROM ({}) r WHERE {condition} {}", changes.query, changes.order);
        let rows = self.read(db, &query, &self.layout(lead.len()), spool)?;
        Ok(Changed { rows, place, has_old_images: changes.has_old_images })
    }

    /// What a target is to do with the changes, if anything. This needs no snapshot.
    pub fn action(&self, changed: Changed, spool: &Spool) -> Result<Option<Action>> {
        let place = changed.place;
        if changed.rows.is_empty() {
            return Ok(None);
        }
        if self.shape.form == Form::Events {
            return Ok(Some(Action::Append(place, changed.rows)));
        }
        let is_soft = place == Place::Table && self.shape.form == Form::SoftDelete;
        let folding = Folding {
            key: &self.shape.key,
            is_exact: self.is_exact(place),
            keeps_deleted_values: is_soft && changed.has_old_images,
        };
        Ok(Some(Action::Merge(place, folding.fold(&changed.rows, spool)?)))
    }

    /// Whether the place is just as the source was before the changes. A load has later rows too.
    fn is_exact(&self, place: Place) -> bool {
        place == Place::Table && !self.habits.may_be_ahead
    }

    /// The keys, as the target has them, of all rows that changed.
    pub fn changed_keys<U: Upstream>(
        &self,
        db: &mut U,
        feed: &dyn Feed<U>,
        after: Position,
        to: Position,
    ) -> Result<Rows> {
        let reading =
            Reading { after, to, columns: &self.inputs(), is_applied_by_key: false, wants_old_images: false };
        let changes = feed.changes(db, &self.source, &reading)?;
        let key = &self.source.key;
        let select = key.iter().map(|&place| self.output(place)).collect::<Vec<_>>().join(", ");
        let hashed: Vec<_> =
            (0..key.len()).filter(|&part| self.known[key[part]].mask == Mask::Hash).collect();
        let query = format!("SELECT {select} FROM ({}) r", changes.query);
        self.read(db, &query, &Layout { hashed, lead: None }, &Spool::default())
    }

    /// One event with these first columns and no values.
    pub fn empty_event(&self, db: &mut impl Upstream, lead: &[String]) -> Result<Rows> {
        let select = lead.iter().map(String::as_str).chain(self.shape.data().map(|_| "NULL"));
        let query = format!("SELECT {}", select.collect::<Vec<_>>().join(", "));
        self.read(db, &query, &Layout::default(), &Spool::default())
    }

    pub(super) fn layout(&self, lead: usize) -> Layout {
        let places = self.included().enumerate().filter(|(_, (_, known))| known.mask == Mask::Hash);
        Layout { hashed: places.map(|(place, _)| lead + place).collect(), lead: Some(lead) }
    }

    pub(super) fn read(
        &self,
        db: &mut impl Upstream,
        query: &str,
        layout: &Layout,
        spool: &Spool,
    ) -> Result<Rows> {
        let (mut writer, hashed) = (Writer::new(spool, self.encoding), &layout.hashed);
        match self.encoding {
            Encoding::PostgresBinary if hashed.is_empty() => {
                bulk::read_binary(db.home(), query, |row| writer.row(row))?
            }
            Encoding::PostgresBinary => bulk::read_binary(db.home(), query, |row| {
                let mut fields: Vec<_> = Row::split(row).flat_map(Row::fields).collect();
                let hashes: Vec<_> = hashed
                    .iter()
                    .map(|&place| fields[place].map(|text| self.mask_key().hash(text)))
                    .collect();
                hashed
                    .iter()
                    .zip(&hashes)
                    .for_each(|(&place, hash)| fields[place] = hash.as_deref().map(str::as_bytes));
                writer.fields(fields)
            })?,
            Encoding::Values => {
                let mut last_time = LastTime::default();
                db.stream(query, |row| self.write(&mut writer, row, layout, &mut last_time))?
            }
        }
        writer.finish()
    }

    pub(super) fn write(
        &self,
        writer: &mut Writer,
        mut row: Vec<Value>,
        layout: &Layout,
        last_time: &mut LastTime,
    ) -> Result<()> {
        layout.hashed.iter().for_each(|&place| self.mask_key().hide(&mut row[place]));
        if let Some(lead) = layout.lead {
            self.fit_times(&mut row[lead..])?;
        }
        let mut leads = self.shape.columns.iter().take_while(|field| field.id == 0);
        let time = leads.position(|field| field.name == meta::COMMIT_TIME);
        if let Some(time) = time.filter(|_| row.len() == self.shape.columns.len()) {
            if row[time] != last_time.0 {
                // PostgreSQL adds +00 to the UTC time.
                let text = row[time].to_string().trim_end_matches("+00").to_owned();
                let parsed = Timestamp::from_value(text.into()).map_or(Value::Null, Value::Time);
                *last_time = (std::mem::take(&mut row[time]), parsed);
            }
            row[time] = last_time.1.clone();
        }
        writer.values(&row)
    }

    fn mask_key(&self) -> &MaskKey {
        self.mask_key.as_ref().expect("an extraction that hashes has its key")
    }
}
