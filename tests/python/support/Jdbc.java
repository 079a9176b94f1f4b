import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.math.BigDecimal;
import java.sql.*;
import java.util.*;

/** Asks what DBeaver and Metabase ask of a server, through the Flight SQL driver. It prints a line for each answer. */
public class Jdbc {
    interface Question {
        Object ask() throws Exception;
    }

    static void print(String name, Question question) {
        try {
            System.out.println(name + ": " + question.ask());
        } catch (Exception failure) {
            Throwable cause = failure instanceof InvocationTargetException ? failure.getCause() : failure;
            System.out.println(name + ": FAILED " + cause.toString().replace('\n', ' '));
        }
    }

    static List<String> column(ResultSet rows, String name) throws SQLException {
        List<String> values = new ArrayList<>();
        while (rows.next()) values.add(rows.getString(name));
        return values;
    }

    static List<String> ids(Connection connection, String condition, Object... values) throws SQLException {
        try (PreparedStatement query = connection.prepareStatement("select id from shop.typed t where " + condition)) {
            for (int index = 0; index < values.length; index++) query.setObject(index + 1, values[index]);
            return column(query.executeQuery(), "id");
        }
    }

    static void askWithTypes(Connection connection) {
        print("integer", () -> ids(connection, "t.id in (?, ?)", 2, 3L));
        print("decimal", () -> ids(connection, "price between ? and ?", new BigDecimal("1.505"), 3));
        print("timestamp", () -> ids(connection, "? < made", Timestamp.valueOf("2025-10-01 01:30:00")));
        print("limit", () -> ids(connection, "name like ? order by id desc limit ?", "%", 1));
    }

    static void askAll(String url) throws SQLException {
        Connection connection = DriverManager.getConnection(url);
        DatabaseMetaData about = connection.getMetaData();
        for (Method method : DatabaseMetaData.class.getMethods()) {
            if (method.getParameterCount() == 0 && !method.isDefault()) print(method.getName(), () -> method.invoke(about));
        }
        print("tables", () -> column(about.getTables(null, "shop", "%", new String[] {"TABLE"}), "TABLE_NAME"));
        print("views", () -> column(about.getTables(null, "shop", "%", new String[] {"VIEW"}), "TABLE_NAME"));
        print("view's columns", () -> column(about.getColumns(null, "shop", "dear", "%"), "COLUMN_NAME"));
        print("columns", () -> column(about.getColumns(null, "shop", "typed", "%"), "COLUMN_NAME"));
        print("key", () -> column(about.getPrimaryKeys(null, "shop", "typed"), "COLUMN_NAME"));
        print("text", () -> ids(connection, "name = ?", "b"));
        print("number", () -> ids(connection, "price > ?", "1.75"));
        print("time", () -> ids(connection, "made > ?", "2025-10-01 01:30:00"));
        print("catalog", () -> ids(DriverManager.getConnection(url + "&catalog=main"), "name = ?", "b"));
        askWithTypes(DriverManager.getConnection(url + "&snapflight-typed-parameters=true"));
    }

    public static void main(String[] arguments) {
        print("all", () -> {
            askAll("jdbc:arrow-flight-sql://" + arguments[0] + "/?useEncryption=false");
            return "asked";
        });
        // The connections are still open, and the driver's threads would keep the program running.
        System.exit(0);
    }
}
