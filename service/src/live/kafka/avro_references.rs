//! Makes one Avro schema of one that names types which other schemas define.

use std::collections::HashMap;

use serde_json::Value;

/// Each definition takes the place of the first mention of its name, as Avro wants it. Text that is no JSON stays as it
/// is, for the decoder to refuse.
pub fn inline_references(schema: &str, referenced: &[String]) -> String {
    let Some(mut whole) = serde_json::from_str::<Value>(schema).ok().filter(|_| !referenced.is_empty()) else {
        return schema.to_owned();
    };
    let definitions = referenced.iter().filter_map(|text| serde_json::from_str::<Value>(text).ok());
    let named = definitions.filter_map(|definition| Some((defined_name(&definition, "")?, definition)));
    inline(&mut whole, "", &mut named.collect());
    whole.to_string()
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

fn defined_name(definition: &Value, namespace: &str) -> Option<String> {
    Some(full_name(definition.get("name")?.as_str()?, definition["namespace"].as_str().unwrap_or(namespace)))
}

fn inline(schema: &mut Value, namespace: &str, unused: &mut HashMap<String, Value>) {
    if let Some(definition) = schema.as_str().and_then(|name| unused.remove(&full_name(name, namespace))) {
        *schema = definition;
    }
    let defined = defined_name(schema, namespace);
    let namespace = defined.as_ref().map_or(namespace, |name| name.rsplit_once('.').map_or("", |(own, _)| own));
    match schema {
        Value::Array(union) => union.iter_mut().for_each(|member| inline(member, namespace, unused)),
        Value::Object(attributes) => {
            for (attribute, value) in attributes {
                match (attribute.as_str(), value) {
                    ("type" | "items" | "values", inner) => inline(inner, namespace, unused),
                    ("fields", Value::Array(fields)) => {
                        let types = fields.iter_mut().filter_map(|field| field.get_mut("type"));
                        types.for_each(|inner| inline(inner, namespace, unused));
                    }
                    _ => {}
                }
            }
        }
        _ => {}
    }
}
