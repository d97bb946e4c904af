//! Delta's log checkpoints: the actions that still count, one to a row of a Parquet file.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{ConvertedType, Repetition};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::Type;
use rowtide_db::Result;
use serde_json::{Value as Json, json};

use super::leaves::{Cell, Leaf, ParquetFile, failure};

const ROW_GROUP_ACTIONS: usize = 10_000;

fn schema() -> Arc<Type> {
    let text = |name: &str| format!("optional binary {name} (UTF8);");
    let map = |name: &str| {
        let entries = format!("repeated group key_value {{ required binary key (UTF8); {} }}", text("value"));
        format!("optional group {name} (MAP) {{ {entries} }}")
    };
    let list = |name: &str| {
        format!("optional group {name} (LIST) {{ repeated group list {{ {} }} }}", text("element"))
    };
    let file = [
        text("path"),
        map("partitionValues"),
        map("tags"),
        "optional int64 size; optional boolean dataChange;".into(),
    ];
    let groups = [
        ("txn", vec![text("appId"), "optional int64 version; optional int64 lastUpdated;".into()]),
        ("add", [&file[..], &[text("stats"), "optional int64 modificationTime;".into()]].concat()),
        (
            "remove",
            [&file[..], &["optional int64 deletionTimestamp; optional boolean extendedFileMetadata;".into()]]
                .concat(),
        ),
        (
            "metaData",
            vec![
                ["id", "name", "description", "schemaString"].map(text).concat(),
                format!("optional group format {{ {} {} }}", text("provider"), map("options")),
                list("partitionColumns"),
                map("configuration"),
                "optional int64 createdTime;".into(),
            ],
        ),
        (
            "protocol",
            vec![
                "optional int32 minReaderVersion; optional int32 minWriterVersion;".into(),
                ["readerFeatures", "writerFeatures"].map(list).concat(),
            ],
        ),
    ];
    let groups = groups.map(|(name, fields)| format!("optional group {name} {{ {} }}", fields.join(" ")));
    parse_message_type(&format!("message checkpoint {{ {} }}", groups.join(" ")))
        .expect("the schema is valid")
        .into()
}

/// Visits the actions of these kinds, with the fields that we would write.
pub(super) fn read(content: Bytes, kinds: &[&str], mut visit: impl FnMut(Json) -> Result<()>) -> Result<()> {
    let reader = SerializedFileReader::new(content).map_err(failure)?;
    let (ours, theirs) = (schema(), reader.metadata().file_metadata().schema());
    let mut groups = Vec::new();
    for group in theirs.get_fields().iter().filter(|group| kinds.contains(&group.name())) {
        let known = ours
            .get_fields()
            .iter()
            .filter(|own| own.name() == group.name())
            .flat_map(|own| own.get_fields());
        let known: Vec<_> = known.map(|field| field.name()).collect();
        let fields =
            group.get_fields().iter().filter(|field| known.contains(&field.name())).cloned().collect();
        let builder =
            Type::group_type_builder(group.name()).with_repetition(group.get_basic_info().repetition());
        groups.push(builder.with_fields(fields).build().map_err(failure)?.into());
    }
    let projection = Type::group_type_builder(theirs.name()).with_fields(groups).build().map_err(failure)?;
    for row in reader.get_row_iter(Some(projection)).map_err(failure)? {
        let action = row.map_err(failure)?.to_json_value();
        if kinds.iter().any(|kind| !action[kind].is_null()) {
            visit(action)?;
        }
    }
    Ok(())
}

pub(super) struct Writer {
    schema: Arc<Type>,
    file: ParquetFile,
    pub actions: usize,
}

impl Writer {
    pub fn new() -> Result<Writer> {
        let schema = schema();
        Ok(Writer { file: ParquetFile::new(schema.clone())?, schema, actions: 0 })
    }

    pub fn push(&mut self, action: &Json) -> Result<()> {
        shred_fields(&self.schema, action, (0, 0), &mut self.file.leaves);
        self.actions += 1;
        if self.actions.is_multiple_of(ROW_GROUP_ACTIONS) { self.file.end_row_group() } else { Ok(()) }
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        self.file.finish()
    }
}

/// Deals an object out to the leaves under a group. `levels` are of definition and of repetition.
fn shred_fields(group: &Type, object: &Json, levels: (i16, i16), mut leaves: &mut [Leaf]) {
    for field in group.get_fields() {
        let own = leaves.split_off_mut(..count_leaves(field)).expect("each field has its leaves");
        shred(field, &object[field.name()], levels, own);
    }
}

fn shred(field: &Type, value: &Json, (outer, repetition): (i16, i16), leaves: &mut [Leaf]) {
    let info = field.get_basic_info();
    let definition = outer + i16::from(info.repetition() == Repetition::OPTIONAL);
    let mut push_nulls = |level| leaves.iter_mut().for_each(|leaf| leaf.push(Cell::Null, level, repetition));
    let items: Vec<_> = match value {
        Json::Null => return push_nulls(outer),
        Json::Bool(flag) => return leaves[0].push(Cell::Int((*flag).into()), definition, repetition),
        Json::Number(number) => {
            return leaves[0].push(Cell::Int(number.as_i64().unwrap_or_default()), definition, repetition);
        }
        Json::String(text) => return leaves[0].push(Cell::Bytes(text.as_bytes()), definition, repetition),
        Json::Array(elements) => elements.iter().map(|element| json!({ "element": element })).collect(),
        Json::Object(map) if info.converted_type() == ConvertedType::MAP => {
            map.iter().map(|(key, value)| json!({ "key": key, "value": value })).collect()
        }
        Json::Object(_) => return shred_fields(field, value, (definition, repetition), leaves),
    };
    if items.is_empty() {
        push_nulls(definition);
    }
    // No list or map lies within another, so the only repetition level is 1.
    for (place, item) in items.iter().enumerate() {
        shred_fields(&field.get_fields()[0], item, (definition + 1, place.min(1) as i16), leaves);
    }
}

fn count_leaves(field: &Type) -> usize {
    if field.is_primitive() { 1 } else { field.get_fields().iter().map(|inner| count_leaves(inner)).sum() }
}
