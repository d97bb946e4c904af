//! PostgreSQL's arrays, from their text.

use rowtide_db::{Engine, Value};
use rowtide_model::ColumnType;

/// The type of the elements, if this is the type of an array whose elements stand between commas.
pub(super) fn element_type(engine: Engine, type_name: &str) -> Option<&str> {
    type_name.strip_suffix("[]").filter(|element| engine == Engine::Postgres && *element != "box")
}

/// `None` for an array that has several dimensions, or does not start at 1.
pub(super) fn elements(text: &str, kind: ColumnType) -> Option<Vec<Value>> {
    let mut characters = text.strip_prefix('{')?.strip_suffix('}')?.chars().peekable();
    let mut elements = Vec::new();
    while characters.peek().is_some() {
        let (mut element, is_quoted) = (String::new(), characters.next_if_eq(&'"').is_some());
        while let Some(character) = characters.next_if(|&next| next != if is_quoted { '"' } else { ',' }) {
            match character {
                '\\' => element.push(characters.next()?),
                '{' if !is_quoted => return None,
                _ => element.push(character),
            }
        }
        characters.next_if_eq(&'"');
        characters.next_if_eq(&',');
        elements.push(if element == "NULL" && !is_quoted { Value::Null } else { typed(element, kind)? });
    }
    Some(elements)
}

pub(super) fn write_json<E>(
    out: &mut Vec<u8>,
    elements: &[Value],
    mut write: impl FnMut(&mut Vec<u8>, &Value) -> Result<(), E>,
) -> Result<(), E> {
    out.push(b'[');
    for (place, element) in elements.iter().enumerate() {
        out.extend((place > 0).then_some(b','));
        write(out, element)?;
    }
    out.push(b']');
    Ok(())
}

fn typed(text: String, kind: ColumnType) -> Option<Value> {
    use ColumnType::*;
    Some(match kind {
        Bool => Value::Bool(text == "t"),
        SmallInt | Int | BigInt => Value::Int(text.parse().ok()?),
        Real | Double | Decimal(_) => Value::Number(text),
        Bytes => Value::Bytes(hex::decode(text.strip_prefix("\\x")?).ok()?),
        _ => Value::Text(text),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_nulls_and_dimensions_are_told_apart() {
        let texts = |text| elements(text, ColumnType::Text(None));
        let expected = ["a".into(), "".into(), Value::Null, "NULL".into(), r#"{x,"y"}\"#.into()];
        assert_eq!(texts(r#"{a,"",NULL,"NULL","{x,\"y\"}\\"}"#).unwrap(), expected);
        assert_eq!(texts("{}").unwrap(), []);
        assert_eq!(texts("{{a},{b}}"), None);
        assert_eq!(texts("[0:0]={a}"), None);
    }
}
