/// A name as T-SQL quotes it.
pub fn bracketed(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

/// A Unicode literal. T-SQL drops a backslash and the line end after it, so such a pair gets a second
/// one between them to drop. A sum would be cut at 4,000 characters, and is no procedure's argument.
pub fn text_literal(text: &str) -> String {
    let doubled = text.replace('\'', "''");
    format!("N'{}'", doubled.replace("\\\n", "\\\\\n\n").replace("\\\r\n", "\\\\\n\r\n"))
}
