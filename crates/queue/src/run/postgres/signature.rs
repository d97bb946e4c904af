//! Finding the routine that a task names, and writing the call.

use rowtide_db::{Connection, Engine, Error, Result, params, quote};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Call, Returns};
use crate::run::MAX_RESULT_BYTES;
use crate::run::arguments::{self, Argument};
use crate::task::procedure_name;

/// PostgreSQL's arrays have at most this many dimensions.
const MAX_DIMENSIONS: usize = 6;

/// The system's own functions would give whoever may enqueue the run of the server.
const ROUTINES: &str = "SELECT pg_catalog.json_build_object(
        'name', pg_catalog.format('%I.%I', nspname, proname), 'is_procedure', prokind = 'p', 'is_set', proretset,
        'is_void', prorettype = 'void'::regtype, 'is_tsql', is_tsql, 'defaults', pronargdefaults,
        'parameters', ARRAY(
            SELECT pg_catalog.json_build_object('name', coalesce(name, ''), 'mode', coalesce(mode, 'i'), 'is_array', typcategory = 'A',
                'cast', CASE WHEN typtype <> 'p' THEN format_type(t.oid, -1) END,
                'element', format_type(coalesce(nullif(typelem, 0), nullif(typbasetype, 0), t.oid), NULL))
            FROM unnest(coalesce(proallargtypes, proargtypes::oid[]), proargnames, proargmodes)
                 WITH ORDINALITY AS parameter(type, name, mode, place)
            JOIN pg_type t ON t.oid = type ORDER BY place))::text
    FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace,
         coalesce(obj_description(p.oid, 'pg_proc') LIKE 'T-SQL %', false) AS is_tsql
    WHERE proname IN ($2::text, lower($2::text)) AND (proname = $2 OR is_tsql) AND prokind IN ('f', 'p')
      AND nspname NOT IN ('pg_catalog', 'information_schema', 'rowtide')
      AND (nspname = $1::text OR lower($1) = 'dbo' AND nspname = 'public' OR $1 IS NULL AND pg_function_is_visible(p.oid))";

#[derive(Deserialize)]
pub(super) struct Signature {
    /// As SQL.
    name: String,
    is_procedure: bool,
    is_set: bool,
    is_void: bool,
    is_tsql: bool,
    /// How many of the last input parameters have a default.
    defaults: usize,
    parameters: Vec<Parameter>,
}

#[derive(Deserialize)]
struct Parameter {
    name: String,
    /// As in `pg_proc.proargmodes`.
    mode: char,
    is_array: bool,
    /// `None` for a polymorphic type.
    cast: Option<String>,
    /// The type under an array or a domain.
    element: String,
}

pub(super) fn load(db: &mut Connection, procedure: &str) -> Result<Vec<Signature>> {
    let (schema, name) = procedure_name(Engine::Postgres, procedure)?;
    let found: Vec<String> = db.query(ROUTINES, params![schema, name])?;
    found
        .iter()
        .map(|json| serde_json::from_str(json).map_err(|error| Error::failed(error.to_string())))
        .collect()
}

/// The call of the one routine that takes these arguments.
pub(super) fn bind(procedure: &str, signatures: &[Signature], arguments: &[Argument]) -> Result<Call> {
    if signatures.iter().any(|signature| signature.is_tsql) {
        return Ok(Call::Tsql);
    }
    let fitting: Vec<_> =
        signatures.iter().filter_map(|signature| Some((signature, signature.assign(arguments)?))).collect();
    let describe = || signatures.iter().map(Signature::describe).collect::<Vec<_>>().join(" or ");
    match &fitting[..] {
        [(signature, values)] => signature.call(values),
        [] if signatures.is_empty() => {
            Err(Error::invalid(format!("there is no procedure or function {procedure}")))
        }
        [] => Err(arguments::bad(format!("they do not fit {}", describe()))),
        _ => Err(arguments::bad(format!("they fit more than one of {}", describe()))),
    }
}

impl Signature {
    /// Whether the server can do all of a task's transaction with no word from the worker.
    pub fn needs_one_round_trip(&self) -> bool {
        !self.is_tsql && (self.is_void || !self.is_procedure)
    }

    fn inputs(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(|parameter| parameter.is_input())
    }

    /// A value, or none, for each input. Letter case matters only where two names need it.
    fn assign<'a>(&self, arguments: &[Argument<'a>]) -> Option<Vec<Option<&'a RawValue>>> {
        let mut values = vec![None; self.inputs().count()];
        for (place, argument) in arguments.iter().enumerate() {
            let place = argument.name.as_ref().map_or(Some(place), |name| {
                let exact = self.inputs().position(|input| input.name == *name);
                exact.or_else(|| self.inputs().position(|input| input.name.eq_ignore_ascii_case(name)))
            })?;
            values.get_mut(place)?.replace(argument.json).is_none().then_some(())?;
        }
        values[..values.len() - self.defaults].iter().all(Option::is_some).then_some(values)
    }

    fn call(&self, values: &[Option<&RawValue>]) -> Result<Call> {
        let (mut values, mut list, mut has_skipped) = (values.iter(), Vec::new(), false);
        for parameter in &self.parameters {
            let value = match parameter.is_input() {
                true => values.next().copied().flatten().map(|json| parameter.literal(json)).transpose()?,
                false if self.is_procedure => Some("NULL".into()),
                false => continue,
            };
            has_skipped |= value.is_none();
            let name = if has_skipped { format!("{} => ", quote(&parameter.name)) } else { String::new() };
            list.extend(value.map(|value| {
                format!("{}{name}{value}", if parameter.mode == 'v' { "VARIADIC " } else { "" })
            }));
        }
        let call = format!("{}({})", self.name, list.join(", "));
        let json = |query: String| {
            format!(
                "SELECT CASE WHEN octet_length(r) > {MAX_RESULT_BYTES} THEN '' ELSE r END FROM ({query} OFFSET 0) result(r)"
            )
        };
        let (statement, returns) = match self {
            Signature { is_procedure: true, is_void: true, .. } => (format!("CALL {call}"), Returns::Nothing),
            Signature { is_procedure: true, .. } => (format!("CALL {call}"), Returns::Outputs),
            Signature { is_void: true, .. } => (format!("SELECT {call}"), Returns::Nothing),
            Signature { is_set: true, .. } => (
                json(format!(
                    "SELECT coalesce(pg_catalog.jsonb_agg(r), '[]')::text FROM (SELECT {call}) s(r)"
                )),
                Returns::Json,
            ),
            _ => (json(format!("SELECT pg_catalog.to_jsonb({call})::text")), Returns::Json),
        };
        Ok(Call::Native { statement, returns })
    }

    fn describe(&self) -> String {
        let describe =
            |input: &Parameter| format!("{} {}", input.name, input.cast.as_deref().unwrap_or("any"));
        format!("{}({})", self.name, self.inputs().map(describe).collect::<Vec<_>>().join(", "))
    }
}

impl Parameter {
    fn is_input(&self) -> bool {
        matches!(self.mode, 'i' | 'b' | 'v')
    }

    fn literal(&self, json: &RawValue) -> Result<String> {
        let text = match self.is_array && json.get().starts_with('[') {
            true => Some(self.array(json, MAX_DIMENSIONS)?),
            false => self.scalar(json)?,
        };
        if text.as_ref().is_some_and(|text| text.contains('\0')) {
            return Err(arguments::bad("PostgreSQL's text cannot hold a NUL"));
        }
        let literal = text.map_or("NULL".into(), |text| Engine::Postgres.text(&text));
        Ok(self.cast.as_ref().map_or(literal.clone(), |cast| format!("{literal}::{cast}")))
    }

    fn takes_json(&self) -> bool {
        self.element == "json" || self.element == "jsonb"
    }

    /// Bytes are written `"0x…"`, as everywhere in rowtide's JSON.
    fn scalar(&self, json: &RawValue) -> Result<Option<String>> {
        Ok(arguments::text(json)?.map(|text| match text.strip_prefix("0x") {
            _ if self.takes_json() => json.get().into(),
            Some(digits) if self.element == "bytea" => format!("\\x{digits}"),
            _ => text,
        }))
    }

    fn array(&self, json: &RawValue, dimensions: usize) -> Result<String> {
        let element = |json: &RawValue| match json.get().starts_with('[') && !self.takes_json() {
            true if dimensions == 1 => Err(arguments::bad("an array has too many dimensions")),
            true => self.array(json, dimensions - 1),
            false => Ok(self.scalar(json)?.map_or("NULL".into(), |text| {
                format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
            })),
        };
        let elements: Vec<&RawValue> = serde_json::from_str(json.get()).map_err(arguments::bad)?;
        Ok(format!("{{{}}}", elements.into_iter().map(element).collect::<Result<Vec<_>>>()?.join(",")))
    }
}
