//! `pin`: names for versions of the log.

use anyhow::Result;
use snapflight_proto::v1::{CreatePinRequest, DropPinRequest, ListPinsRequest, Pin};

use crate::cli::output::terminal::print_line;
use crate::client::{Client, Connection, refusal};

#[derive(clap::Args)]
pub struct Pins {
    #[command(subcommand)]
    action: Option<PinAction>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum PinAction {
    /// Name the present version of the log. With --ceiling, reads under the pin stop there
    Create { name: String },
    /// List the pins
    List,
    /// Remove a pin
    Drop { name: String },
}

impl Pins {
    pub async fn run(self) -> Result<()> {
        let client = Client::connect(&self.connection).await?;
        match self.action.unwrap_or(PinAction::List) {
            PinAction::Create { name } => {
                let call = client.call(CreatePinRequest { scope: None, name })?;
                let created = client.typed().create_pin(call).await.map_err(refusal)?.into_inner();
                created.pin.into_iter().try_for_each(print_pin)
            }
            PinAction::List => {
                let call = client.call(ListPinsRequest {})?;
                let listed = client.typed().list_pins(call).await.map_err(refusal)?.into_inner();
                listed.pins.into_iter().try_for_each(print_pin)
            }
            PinAction::Drop { name } => {
                client.typed().drop_pin(client.call(DropPinRequest { name })?).await.map_err(refusal)?;
                Ok(())
            }
        }
    }
}

fn print_pin(pin: Pin) -> Result<()> {
    let versions: Vec<String> =
        pin.log_versions.iter().map(|(source, version)| format!("{source}={version}")).collect();
    let ceiling = pin.ceiling.map(|ceiling| format!("  ceiling {ceiling}")).unwrap_or_default();
    print_line(&format!("{}  made {}  log {}{ceiling}", pin.name, pin.created.unwrap_or_default(), versions.join(",")))
}
