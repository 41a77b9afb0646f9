//! The JSON Schema of a config file: that of the settings' types, and what only a file can say.

use seawall_core::config::wire::{
    Setting,
    schemars::{JsonSchema, Schema, generate::SchemaSettings, json_schema},
};
use serde_json::{Value, json};

use super::{Config, resolve::SHAREABLE, tree};
use crate::{PipelineConfig, pipeline::LAYERS};

impl Config {
    /// The JSON Schema of a config file, for editors.
    pub fn schema() -> Schema {
        let mut generator = SchemaSettings::draft07().into_generator();
        let mut pipeline = PipelineConfig::json_schema(&mut generator).to_value();
        let duration = std::time::Duration::schema(&mut generator);
        #[cfg(feature = "redis")]
        let redis = Option::<crate::RedisConfig>::schema(&mut generator);
        #[cfg(not(feature = "redis"))]
        let redis = false;
        let mut definitions = Value::Object(generator.take_definitions(true));

        let keys = &mut pipeline["properties"];
        keys["extends"] = json!({
            "description": "The pipeline whose settings this one starts from.",
            "type": "string",
            "examples": ["standard", "hedged", "api", "server"],
        });
        for layer in LAYERS {
            let table = keys[layer]["anyOf"][0].take();
            if let Some(name) = table["$ref"].as_str().and_then(|path| path.rsplit('/').next())
                && SHAREABLE.contains(layer)
            {
                definitions[name]["properties"]["redis"] = json!({
                    "description": "Whether a fleet shares this layer's state through `[redis]`.",
                    "type": "boolean",
                    "default": false,
                });
            }
            let mut forms = vec![table, json!({ "type": "boolean" })];
            forms.extend(tree::is_timeout(layer).then(|| duration.clone().into()));
            if *layer == "endpoints" {
                let urls = definitions["EndpointsConfig"]["properties"]["urls"].clone();
                forms.extend([urls, json!({ "type": "string" })]);
            }
            keys[layer]["anyOf"] = forms.into();
        }

        json_schema!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "title": "Seawall configuration",
            "type": "object",
            "additionalProperties": false,
            "properties": {
                "pipelines": { "type": "object", "additionalProperties": pipeline },
                "routes": {
                    "description": "The pipeline for each \"[METHOD] [HOST][/PATH]\".",
                    "type": "object",
                    "additionalProperties": { "type": "string" },
                },
                "redis": redis,
            },
            "definitions": definitions,
        })
    }
}
