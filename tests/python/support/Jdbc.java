import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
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

    static List<String> ids(Connection connection, String condition, String value) throws SQLException {
        try (PreparedStatement query = connection.prepareStatement("select id from shop.typed where " + condition)) {
            query.setString(1, value);
            return column(query.executeQuery(), "id");
        }
    }

    static void askAll(String url) throws SQLException {
        Connection connection = DriverManager.getConnection(url);
        DatabaseMetaData about = connection.getMetaData();
        for (Method method : DatabaseMetaData.class.getMethods()) {
            if (method.getParameterCount() == 0 && !method.isDefault()) print(method.getName(), () -> method.invoke(about));
        }
        print("tables", () -> column(about.getTables(null, "shop", "%", new String[] {"TABLE"}), "TABLE_NAME"));
        print("columns", () -> column(about.getColumns(null, "shop", "typed", "%"), "COLUMN_NAME"));
        print("key", () -> column(about.getPrimaryKeys(null, "shop", "typed"), "COLUMN_NAME"));
        print("text", () -> ids(connection, "name = ?", "b"));
        print("number", () -> ids(connection, "price > ?", "1.75"));
        print("time", () -> ids(connection, "made > ?", "2025-10-01 01:30:00"));
        print("catalog", () -> ids(DriverManager.getConnection(url + "&catalog=main"), "name = ?", "b"));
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
