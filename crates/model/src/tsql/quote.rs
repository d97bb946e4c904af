/// A name as T-SQL quotes it.
pub fn bracketed(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

/// A Unicode literal. One with a backslash before a line end is a sum, since T-SQL would drop both.
pub fn text_literal(text: &str) -> String {
    let doubled = text.replace('\'', "''");
    format!("N'{}'", doubled.replace("\\\n", "\\' + N'\n").replace("\\\r", "\\' + N'\r"))
}
