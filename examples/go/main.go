// Reads one customer of `snapflight demo` as it was on 1 September, through stubs that generate.sh makes.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "example/snapflight/v1"
)

func main() {
	address := strings.TrimPrefix(cmp.Or(os.Getenv("SNAPFLIGHT_SERVER"), "127.0.0.1:8815"), "grpc://")
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()

	answer, err := pb.NewSnapflightServiceClient(connection).GetRows(context.Background(), &pb.GetRowsRequest{
		Table: "shop.customers",
		Probes: []*pb.Probe{{
			Key:  []*pb.Value{{Kind: &pb.Value_Integer{Integer: 7}}},
			When: &pb.Probe_At{At: &pb.Instant{Form: &pb.Instant_Text{Text: "2025-09-01"}}},
		}},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, values := range answer.Chunk.Rows {
		row := map[string]*pb.Value{}
		for index, column := range answer.Chunk.Columns {
			row[column.Name] = values.Values[index]
		}
		fmt.Println(row["name"].GetText(), "owed", row["outstanding"].GetDecimal())
	}
}
