//! A Delta table's `protocol` and `metaData`, which other engines may change too.

use jiff::Timestamp;
use rowtide_db::Result;
use serde_json::{Value as Json, json};

use super::columns::{Column, Kind};
use super::files::random_id;

const NTZ: &str = "timestampNtz";
/// Those that ask nothing of a writer that only appends, while no column or property uses them. The
/// first five came with the writer versions 2, 2, 3, 4 and 4.
const HARMLESS_FEATURES: [&str; 7] = [
    "appendOnly",
    "invariants",
    "checkConstraints",
    "changeDataFeed",
    "generatedColumns",
    NTZ,
    "vacuumProtocolCheck",
];
const FEATURES_BY_WRITER_VERSION: [usize; 5] = [0, 0, 2, 3, 5];

#[derive(Default)]
pub(super) struct Definition {
    protocol: Json,
    metadata: Json,
}

impl Definition {
    pub fn apply(&mut self, action: &Json) {
        for (kind, own) in [("protocol", &mut self.protocol), ("metaData", &mut self.metadata)] {
            if !action[kind].is_null() {
                *own = action[kind].clone();
            }
        }
    }

    pub fn actions(&self) -> [Json; 2] {
        [json!({ "protocol": self.protocol }), json!({ "metaData": self.metadata })]
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.metadata["configuration"][name].as_str()
    }

    /// Each column's name and type.
    pub fn columns(&self) -> Vec<(String, String)> {
        let text = |value: &Json| value.as_str().unwrap_or("a nested type").to_owned();
        self.fields().iter().map(|field| (text(&field["name"]), text(&field["type"]))).collect()
    }

    /// What the table asks of its writers, if we cannot do it.
    pub fn obstacle(&self) -> Option<String> {
        let version = self.writer_version();
        if version >= FEATURES_BY_WRITER_VERSION.len() && version != 7 {
            return Some(format!("the writer version {version}"));
        }
        let names =
            |object: &Json| object.as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect();
        let properties: Vec<_> = names(&self.metadata["configuration"]);
        let has_rule = |field: &Json| {
            field["nullable"] == false
                || names(&field["metadata"]).iter().any(|name| name.starts_with("delta."))
        };
        let features = list(&self.protocol["writerFeatures"]);
        if let Some(feature) =
            features.iter().find(|feature| HARMLESS_FEATURES.iter().all(|it| *feature != it))
        {
            Some(format!("the feature {feature}"))
        } else if properties.iter().any(|name| name.starts_with("delta.constraints."))
            || self.fields().iter().any(has_rule)
        {
            Some("a constraint or a generated column".into())
        } else {
            (!list(&self.metadata["partitionColumns"]).is_empty()).then(|| "partitions".into())
        }
    }

    /// The actions that make the table, or add the columns that it lacks.
    pub fn extend(&self, columns: &[Column]) -> Result<Vec<Json>> {
        let (mut fields, mut actions) = (self.fields(), Vec::new());
        let is_new = |column: &&Column| fields.iter().all(|field| field["name"] != column.name);
        let new: Vec<_> = columns.iter().filter(is_new).collect();
        if new.is_empty() {
            return Ok(actions);
        }
        let needs_ntz = new.iter().any(|column| column.kind == Kind::TimestampNtz);
        if needs_ntz && !list(&self.protocol["readerFeatures"]).contains(&NTZ.into()) {
            actions.push(json!({ "protocol": self.protocol_with_ntz() }));
        } else if self.protocol.is_null() {
            actions.push(json!({ "protocol": { "minReaderVersion": 1, "minWriterVersion": 2 } }));
        }
        let mut metadata = match &self.metadata {
            Json::Null => json!({
                "id": random_id(), "format": { "provider": "parquet", "options": {} }, "partitionColumns": [],
                "configuration": {}, "createdTime": Timestamp::now().as_millisecond(),
            }),
            present => present.clone(),
        };
        let field = |it: &Column| json!({ "name": it.name, "type": it.kind.name(), "nullable": true, "metadata": {} });
        fields.extend(new.into_iter().map(field));
        metadata["schemaString"] = json!({ "type": "struct", "fields": fields }).to_string().into();
        actions.push(json!({ "metaData": metadata }));
        Ok(actions)
    }

    /// A protocol that lists its features must list those that its old version implied.
    fn protocol_with_ntz(&self) -> Json {
        let implied = FEATURES_BY_WRITER_VERSION.get(self.writer_version()).copied().unwrap_or(0);
        let implied: Vec<Json> = HARMLESS_FEATURES[..implied].iter().map(|&feature| feature.into()).collect();
        let with_ntz =
            |features: &str, more: &[Json]| [list(&self.protocol[features]), more, &[NTZ.into()]].concat();
        json!({
            "minReaderVersion": 3, "readerFeatures": with_ntz("readerFeatures", &[]),
            "minWriterVersion": 7, "writerFeatures": with_ntz("writerFeatures", &implied),
        })
    }

    fn writer_version(&self) -> usize {
        self.protocol["minWriterVersion"].as_u64().unwrap_or(0) as usize
    }

    fn fields(&self) -> Vec<Json> {
        let schema = serde_json::from_str::<Json>(self.metadata["schemaString"].as_str().unwrap_or_default());
        list(&schema.unwrap_or_default()["fields"]).to_vec()
    }
}

fn list(value: &Json) -> &[Json] {
    value.as_array().map_or(&[], Vec::as_slice)
}
